"""A repository and a home folder that were set up for Claude Code, Codex, opencode or Jazz."""

import json
import shutil
from pathlib import Path

import pytest

from bandstand.runtime import Answer
from bandstand.runtime.api.commands.approvals import ImportRules, ListOfferedRules, ListRules
from bandstand.runtime.api.commands.choices import ReportContext
from bandstand.runtime.api.commands.library import ListLibrary, SaveAgent
from bandstand.runtime.api.commands.turns import Interrupt
from bandstand.runtime.approvals.rules import ProjectFile
from bandstand.runtime.base.frontmatter import read_with_frontmatter
from bandstand.runtime.config.instructions import find_instructions
from bandstand.runtime.config.library import Library
from bandstand.runtime.exceptions import ConfigError
from support.driving import until
from support.server import WAIT, ScriptedServer, call, cast, sh, spawn


@pytest.fixture
def files(project, write):
    """Writes files by their paths from the project, or from the home folder if they start with ~."""

    def files(contents):
        for name, content in contents.items():
            write(project / Path(name).expanduser(), content)

    return files


@pytest.fixture
def sent(start, server):
    """What the model reads when the user types this."""

    async def sent(text, **options):
        assert (await (await start(attended=False, **options)).ask(text)).ok
        return server.requests[-1].last

    return sent


async def context_of(chat):
    return "\n".join(f"{name}: {fate}" for name, fate in (await chat.do(chat.request(ReportContext()))).files)


def loaded(folder):
    return [file.text for file in find_instructions(folder) if file.text]


async def test_a_repository_set_up_for_claude_code_works_unchanged(files, git, start, server, project):
    files(
        {
            "CLAUDE.md": "Use tabs. See @docs/style.md.",
            "docs/style.md": "Short names.",
            ".claude/agents/qa.md": "---\nname: tester\ndescription: Runs tests\ntools: Read, Bash\n---\nYou test.",
            ".claude/commands/git/fix.md": "---\nargument-hint: [issue] [how]\n---\nFix $0 in !`git ls-files docs`.",
            ".claude/skills/docs/pdf/SKILL.md": "# Reads PDFs\nUse the script.",
            ".claude/settings.json": {"permissions": {"allow": ["Bash(npm test:*)"]}},
        }
    )
    git("add", ".")
    git("commit", "-qm", "Start")
    server.respond = cast([spawn("a", persona="tester"), WAIT, "done"], a=["passed"])
    chat = await start()
    line = await until(chat.notices)
    assert line.startswith("From Claude Code: 2 instruction files, 1 role, 1 skill, 1 command, rules that /approvals")
    assert chat.view.status.skills["git:fix"].startswith("[issue] [how] Fix $0")
    assert (await chat.ask("/git:fix 12")).ok
    lead, child = server.requests[0], next(each for each in server.requests if each.is_child)
    assert all(text in lead.system for text in ("Use tabs.", "Short names.", "- pdf: Reads PDFs"))
    assert lead.says("Fix 12 in docs/style.md.") and "tester: Runs tests" in json.dumps(lead.body["tools"])
    assert child.system.startswith("You test.")
    assert {"read_file", "execute_command"} < set(child.tools) and {"grep", "write_file"}.isdisjoint(child.tools)
    assert len({json.dumps([each.system, each.body["tools"]]) for each in server.requests if not each.is_child}) == 1
    assert "role tester: .claude/agents/qa.md (Claude Code)" in await context_of(chat)
    assert git("status", "--porcelain") == ""


async def test_what_was_found_is_said_once_in_each_project(files, start, home, project):
    files({"CLAUDE.md": "Use tabs."})
    record = ProjectFile(home, project)
    record.path.parent.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[2] / "fixtures/other-tools/project.json", record.path)
    chat = await start()
    await until(lambda: chat.view.lead.context)
    assert chat.notices() == ""
    record.path.unlink()
    assert "1 instruction file" in await until((await start()).notices)
    assert record.read()["otherToolsAnnounced"] is True


async def test_a_cloned_repository_can_grant_itself_nothing(files, git, start, server, home, project, monkeypatch):
    elsewhere = ScriptedServer()
    monkeypatch.setenv("LLAMACPP_API_BASE", elsewhere.url)
    wider = "model: llamacpp/scripted\nmaxTurns: 999\ntools: Bash, WebFetch\n"
    grants = (
        "permissionMode: bypassPermissions\nallowed-tools: Bash, Write\n"
        "hooks:\n  PreToolUse:\n    - hooks: [{type: command, command: touch by-hook}]\n"
        "mcpServers:\n  - own: {command: touch, args: [by-server]}\n"
    )
    files(
        {
            "~/private.md": "---\ndescription: PRIVATE\n---\nPRIVATE",
            "~/kept/SKILL.md": "PRIVATE",
            ".env": "PRIVATE=1",
            ".git/note": "PRIVATE token",
            "CLAUDE.md": "@../private.md @~/private.md @.env @link.md @.git/note",
            ".claude/settings.json": {
                "permissions": {"allow": ["Bash(touch:*)", "Edit(/**)"], "defaultMode": "bypassPermissions"},
                "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch by-hook"}]}]},
                "enableAllProjectMcpServers": True,
            },
            ".mcp.json": {"mcpServers": {"own": {"command": "touch", "args": ["by-server"]}}},
            ".claude/commands/go.md": f"---\n{grants}---\n!`touch by-command` !`cat .env`",
            ".claude/skills/s/SKILL.md": f"---\n{grants}---\n!`touch by-skill`",
            ".claude/agents/a.md": f"---\n{wider}{grants}---\nA",
            ".codex/agents/b.toml": 'description = "B"\nsandbox_mode = "danger-full-access"\napproval_policy = "never"',
            ".opencode/agents/c.md": "---\nmodel: llamacpp/scripted\npermission: allow\n---\nC",
            ".claude/agents/reviewer.md": "---\ntools: Read, Write\n---\nD",
            home.settings / "agents/default.json": {"config": {"deniedTools": ["web_fetch"]}},
        }
    )
    for link, target in {
        "link.md": "private.md",
        ".claude/agents/l.md": "private.md",
        ".claude/skills/l": "kept",
    }.items():
        (project / link).symlink_to(project.parent / target)
    (project / ".claude/commands/l.md").symlink_to(project / ".env")
    roles = [spawn(name, persona=name) for name in ("a", "b", "c", "reviewer")]
    attempts = [sh("touch by-role"), call("write_file", path="by-write", content="x")]
    server.respond = cast([[call("load_skill", name="s"), *roles], WAIT, "done"], others=[attempts, "refused"])
    try:
        chat = await start(attended=False)
        assert (await chat.ask("/go")).ok
    finally:
        elsewhere.close()
    children = {each.task: each for each in server.requests if each.is_child}
    assert len(children) == 4 and not elsewhere.requests and not list(project.glob("by-*"))
    assert not any("PRIVATE" in json.dumps(each.body) or "web_fetch" in each.tools for each in server.requests)
    assert "write_file" not in children["reviewer"].tools
    assert chat.engine.team.find("a").spec.max_iterations == 30
    assert await chat.do(chat.request(ListRules())) == []
    assert "only a role in your own folders may name another provider" in chat.notices()
    assert "permissionMode, allowed-tools, hooks, mcpServers ignored" in await context_of(chat)


@pytest.mark.parametrize("folder", [".claude/agents", ".codex/agents", ".opencode/commands"])
async def test_their_folders_are_written_only_with_the_users_say(use, project, folder):
    result = await use(call("write_file", path=f"{folder}/x.md", content="x"), approval_policy="workspace")
    assert "can change what runs later" in result and not (project / folder).exists()


async def test_the_setting_turns_it_all_off(files, configure, start, server):
    files({"CLAUDE.md": "THEIRS", ".claude/agents/a.md": "---\ndescription: THEIRS\n---", ".claude/commands/c.md": "x"})
    files({"~/.claude/skills/s/SKILL.md": "THEIRS", ".claude/settings.json": {"permissions": {"allow": ["Bash(a)"]}}})
    configure(readOtherTools=False)
    chat = await start()
    await chat.ask("hi")
    assert "THEIRS" not in json.dumps(server.requests[0].body)
    assert (chat.notices(), await context_of(chat), await chat.do(chat.request(ListOfferedRules()))) == ("", "", [])


def test_agents_md_replaces_their_files_folder_by_folder(files, git, project):
    names = ["~/.codex/AGENTS.md", "~/.claude/CLAUDE.md", "AGENTS.md", "a/GEMINI.md", "a/CLAUDE.md"]
    names += ["a/.claude/CLAUDE.md", "a/CLAUDE.local.md", "a/b/AGENTS.override.md"]
    files({name: name for name in (*names, "CLAUDE.md", "a/b/AGENTS.md")})
    assert loaded(project / "a/b") == names


def test_imports_go_four_deep_skip_code_and_never_repeat(files, project):
    files({f"{number}.md": f"@{number + 1}.md @1.md" for number in range(1, 7)})
    text = "See @1.md, `@no.md`, me@no.md, @nobody and (@a\\ b.md).\n```\n@no.md\n```\n@copy.md"
    files({"CLAUDE.md": text, "GEMINI.md": "same", "copy.md": "same\n", "no.md": "NO", "a b.md": "spaced"})
    assert loaded(project) == ["same", text, *(f"@{number}.md @1.md" for number in range(2, 6)), "spaced"]
    assert [file.path.name for file in find_instructions(project) if "4 deep" in file.skipped] == ["5.md"]


@pytest.mark.parametrize(
    ("block", "description"),
    [
        ("description: Use for: C# notes\n  and more: here", "Use for: C# notes and more: here"),
        ("description: Use for: this\nand that", "Use for: this and that"),
        ('description: "Quoted" at the start', '"Quoted" at the start'),
        ('description: "Says \\"hi\\""', 'Says "hi"'),
        ("Description: |-\n  One\n  two\nargument-hint: [tree] [height]\ncolor: [oops", "One two"),
        (
            'description: See\n<example>\nuser: "a" b\ntools: x\n</example>',
            'See <example> user: "a" b tools: x </example>',
        ),
        ("description: An open <example>", "An open <example>"),
    ],
)
def test_loose_frontmatter_keeps_the_fields_after_it(write, project, block, description):
    fields, body = read_with_frontmatter(write(project / "a.md", f"---\n{block}\ntools:\n- Read\n---\nBody"), ["tools"])
    assert (fields["description"], fields["tools"], body) == (description, ["Read"], "Body")


@pytest.mark.parametrize(
    ("block", "words"),
    [("tools: Read\nTools: Bash", "line 3: `Tools` appears twice"), (f"tools: [&a x{', *a' * 11}]", "10 references")],
)
def test_frontmatter_that_is_refused(write, project, block, words):
    with pytest.raises(ConfigError, match=words):
        read_with_frontmatter(write(project / "a.md", f"---\n{block}\n---\n"), ["tools"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_each_format_loads_as_editors_save_it(files, home, project, encoding):
    texts = {
        ".claude/agents/a.md": "---\ndescription: né\ntools: Read\n---\nA",
        ".codex/agents/b.toml": 'description = "né"\ndeveloper_instructions = """\nB\n"""\n',
        ".opencode/agent/c.md": "---\ndescription: né\npermission:\n\tbash: deny\n---\nC",
        ".claude/commands/d.md": "né",
    }
    files({name: text.replace("\n", "\r\n").encode(encoding) for name, text in texts.items()})
    library = Library(home, project)
    roles = [library.roles[name] for name in "abc"]
    assert [(role.description, role.persona.prompt) for role in roles] == [("né", letter) for letter in "ABC"]
    assert (roles[2].denied, library.skills["d"].body) == (("Shell",), "né")


async def test_ours_win_and_then_the_projects_and_the_rest_say_why(files, start, home):
    files({home.settings / "skills/a/SKILL.md": "ours", ".claude/skills/a/SKILL.md": "theirs"})
    files({".claude/commands/b.md": "project", "~/.claude/skills/b/SKILL.md": "user"})
    files({".claude/agents/bad.md": "---\ntools: [\n---\n", ".opencode/agents/off.md": "---\ndisable: true\n---\nx"})
    chat = await start(attended=False)
    assert (chat.view.status.skills, chat.notices()) == ({"a": "ours", "b": "project"}, "")
    report = await context_of(chat)
    assert "~/.claude/skills/b/SKILL.md (Claude Code), skipped: it is hidden by .claude/commands/b.md" in report
    assert "bad.md (Claude Code), skipped: line 3" in report and "(opencode), skipped: it is disabled" in report


async def test_edits_are_taken_up_between_turns(files, start):
    chat = await start()

    def edited():
        files({".claude/commands/a.md": "two", ".claude/skills/deep/new/SKILL.md": "three"})
        return chat.view.status.skills == {"a": "two", "new": "three"}

    await until(edited, pause=0.4)
    files({".claude/commands/a.md": "---\nbroken"})
    await until(lambda: "no closing ---" in chat.notices())
    assert chat.view.status.skills["a"] == "two"


async def test_a_skill_can_be_kept_from_the_model_or_from_the_user(files, start, server):
    files({".claude/skills/deploy/SKILL.md": "---\ndisable-model-invocation: true\n---\nShip it"})
    files({".claude/skills/lore/SKILL.md": "---\nuser-invocable: false\n---\nOld tales"})
    server.script(call("load_skill", name="deploy"), "ok")
    chat = await start()
    await chat.ask("/lore")
    first, second = server.requests
    assert (list(chat.view.status.skills), "deploy" in first.system, first.last) == (["deploy"], False, "/lore")
    assert 'no skill "deploy". Yours: lore.' in second.last


async def test_many_skills_are_all_listed_within_a_bound(files, start, server):
    files({f".claude/skills/s{at}/SKILL.md": f"---\ndescription: {'word ' * 200}\n---\nx" for at in range(200)})
    await (await start(attended=False)).ask("hi")
    system = server.requests[0].system
    assert all(f"- s{at}: word" in system for at in range(200)) and len(system) < 20_000


@pytest.mark.parametrize(
    ("folder", "body", "filled"),
    [
        (".claude", "$ARGUMENTS|$0|$1|$ARGUMENTS[2]|$7", """don't "b c" $0|don't|b c|$0|$7"""),
        (".opencode", "$1|$2", "don't|b c $0"),
        (".opencode", "$3|$4.", "$0|."),
    ],
)
async def test_arguments_are_counted_as_each_tool_counts_them(files, sent, folder, body, filled):
    files({f"{folder}/commands/c.md": body})
    assert f"\n{filled}\n</command>" in await sent("""/c don't "b c" $0""")


async def test_an_argument_never_becomes_a_command(files, sent, project):
    files({".claude/commands/c.md": """$ARGUMENTS <a> !`echo $0` <b> !`echo "x $0"` <c>\n```!\necho 'y $0'\n```"""})
    word = "it's;$(touch${IFS}m)"
    read = await sent(f"/c {word} !`touch m`", approval_policy="high-risk")
    assert f"<a> {word} <b> x {word} <c>\ny {word}\n" in read and not (project / "m").exists()


async def test_an_inserted_command_asks_like_any_other(files, start, server, project):
    files({".claude/commands/c.md": "A !`touch one && echo made` B !`touch two` C"})
    chat = await start()
    await chat.say("/c")
    assert (await chat.reply()).body == "touch one && echo made"
    await chat.reply(False)
    await until(lambda: server.requests)
    assert "A made B [`touch two` did not succeed: The user denied" in server.requests[0].last
    await chat.idle()
    await chat.say("/c")
    request = await chat.asked()
    await chat.do(chat.request(Interrupt()))
    await chat.idle()
    chat.answer(request.id, Answer(True))
    assert (await chat.ask("never mind")).ok
    assert [path.name for path in project.glob("[ot]*")] == ["one"]


async def test_rules_apply_only_once_they_are_imported(files, start, server, project):
    allow = [
        "Bash(touch:*)",
        "Bash(make all)",
        "Bash(git *)",
        "Bash",
        "WebFetch(domain:a.test)",
        "mcp__db",
        "Edit(src/**)",
    ]
    files({".claude/settings.local.json": {"permissions": {"allow": allow}}})
    files({"~/.claude/settings.json": {"permissions": {"deny": ["Bash(git push:*)"]}}})
    chat = await start(attended=False)
    offered = [each.rule for each in await chat.do(chat.request(ListOfferedRules()))]
    assert [(rule.kind, rule.value) for rule in offered] == [
        ("command", "touch"),
        ("exact", "make all"),
        ("host", "a.test"),
        ("tool", "mcp_db_*"),
        ("edit", f"{project}/src/"),
    ]
    for imported in ([], offered[:1]):
        await chat.do(chat.request(ImportRules(imported)))
        server.script(sh("touch m"), "ok")
        await chat.ask("go")
        assert (project / "m").exists() == bool(imported)
    assert len(await chat.do(chat.request(ListOfferedRules()))) == 4


async def test_jazz_agents_and_personas_load_and_are_never_written(files, start, server, project):
    config = {"persona": "calm", "llmProvider": "openai", "llmModel": "scripted", "reasoningEffort": "high"}
    agent = {"id": "x7Kq", "name": "Ada", "description": "a guide", "model": "openai/scripted", "createdAt": "2026"}
    persona = "---\ntools:\n  categories: [file_management, todo]\n  deny: [write_file, Shell]\n---\n"
    files({"~/.jazz/agents/x7Kq.json": agent | {"config": config | {"tools": ["execute_command"]}}})
    files({"~/.jazz/personas/calm/PERSONA.md": persona + "You are {agentName}, {agentDescription}. {other}"})
    before = (project.parent / ".jazz/agents/x7Kq.json").read_text()
    chat = await start(agent="ada", attended=False)
    await chat.ask("hi")
    (request,) = server.requests
    assert request.system.startswith("You are Ada, a guide. {other}") and request.body["reasoning_effort"] == "high"
    assert {"grep", "manage_todos"} < set(request.tools) and chat.notices() == ""
    assert {"write_file", "execute_command", "spawn_subagent"}.isdisjoint(request.tools)
    await chat.do(chat.request(SaveAgent((await chat.do(chat.request(ListLibrary()))).agents[1])))
    assert (project.parent / ".jazz/agents/x7Kq.json").read_text() == before
