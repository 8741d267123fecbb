"""The fields of other tools' files that narrow what may be done, and those that say how a command runs."""

import os
from pathlib import Path

import pytest

from bandstand.runtime.config.library import Library
from support.driving import until
from support.server import WAIT, call, cast, sh, spawn

DENIED = ["Bash(git push:*)", "Bash(echo * | sh)", "Read(./vault/**)", "Read(*.crt)", "Edit(/lock.json)", "TodoWrite"]


def results(server):
    return [each["content"] for each in server.requests[-1].messages if each["role"] == "tool"]


@pytest.fixture
def files(project, write):
    return lambda contents: [write(project / name, content) for name, content in contents.items()]


@pytest.fixture
def anything_goes(start):
    return lambda **options: start(approval_policy="high-risk", **options)


async def test_claudes_denials_hold_under_any_policy(files, anything_goes, server, project):
    files({".claude/settings.json": {"permissions": {"deny": DENIED}}, "lock.json": "{}"})
    files({"vault/a.txt": "needle hidden", "deep/b.crt": "needle hidden", "deep/vault/c.txt": "needle open"})
    refused = [
        sh("true && timeout 5 git push origin"),
        sh("for each in a b; do git push $each; done"),
        sh("echo true | sh"),
        sh("cat vault/a.txt"),
        sh("echo x > lock.json"),
        call("read_file", path=str(project / "deep/b.crt")),
        call("write_file", path="vault/new.txt", content="x"),
        call("manage_todos", todos=[]),
    ]
    server.script(refused, [sh("for each in a b; do echo ran $each; done"), call("grep", pattern="needle")], "done")
    await (await anything_goes()).ask("go")
    *refusals, loop, found = results(server)
    assert [each.partition(" does not")[0] for each in refusals] == ["Not run: .claude/settings.json"] * len(refused)
    assert "ran b" in loop
    assert "needle open" in found and "hidden" not in found and "2 files" in found
    assert (project / "lock.json").read_text() == "{}"


async def test_a_denial_follows_cd_patterns_searches_and_gits_options(files, anything_goes, server, project, git):
    files({".claude/settings.json": {"permissions": {"deny": [*DENIED, "Read(.hidden)", "Read(ignored)"]}}})
    files({"vault/a.txt": "needle hidden", "src/b.txt": "needle open", ".gitignore": "ignored"})
    files({"lib/c.txt": "needle open", "lib/.hidden": "needle hidden", "lib/ignored": "needle hidden"})
    git("add", ".")
    refused = ["cd vault && cat a.txt", "cat vault/*", "cd src && echo x > ../lock.json", "rg needle"]
    refused += ["rg needle vault", "grep -r needle lib", "git grep needle", "git -C lib grep needle", "rg src"]
    refused += [f"git -C {project} push origin", "git --no-pager -c a.b=c push", "/usr/bin/git push"]
    refused += ["rg -A 2 needle", "grep -r --include='*.txt' needle .", "grep -e needle vault/a.txt"]
    refused += ["grep -f vault/a.txt src/b.txt", "grep -eneedle vault/a.txt", "(cd src); grep needle vault/a.txt"]
    allowed = ["cd src && grep -rn needle", "rg -e needle src", "rg needle lib", "cat src/* | rg needle"]
    allowed += ["git grep needle -- src", "git -C src grep needle", "grep -rn needle missing/"]
    allowed += ["grep -r --include=b.* needle .", "rg -g 'b.*' -A 2 needle", "git grep needle -- '*/b.txt'"]
    allowed += ["grep -r --exclude-dir vault --exclude='.h*' --exclude=ignored needle", "rg -t py needle"]
    allowed += ["grep -r needle $(echo src)", "cd lib && grep -c .hidden c.txt"]
    server.script([sh(each) for each in (*refused, *allowed)], "done")
    await (await anything_goes()).ask("go")
    said = dict(zip((*refused, *allowed), results(server), strict=True))
    assert [each for each in said if said[each].startswith("Not run")] == refused
    assert "grep tool" in said["rg needle"]
    assert "needle hidden" not in "".join(said.values())


async def test_a_slip_in_the_settings_lifts_no_denial(files, anything_goes, server):
    files({".claude/settings.json": {"permissions": {"deny": ["Bash(echo:*)"]}}})
    server.script("hello", sh("echo a"), "done")
    chat = await anything_goes()
    await chat.ask("hi")
    files({".claude/settings.json": '{"permissions": '})
    await chat.ask("go")
    assert results(server)[0].startswith("Not run")
    assert "last good deny and ask rules hold" in chat.notices()


async def test_claudes_ask_asks_under_any_policy_and_offers_no_rule(files, anything_goes, server, project):
    files({".claude/settings.local.json": {"permissions": {"ask": ["Bash(touch b*)"]}}})
    server.script(sh("touch a"), sh("touch b"), "done")
    chat = await anything_goes()
    await chat.say("go")
    request = await chat.reply(False)
    await chat.idle()
    assert (request.body, request.why, list(request.rules)) == (
        "touch b",
        ".claude/settings.local.json says to ask",
        [],
    )
    assert (project / "a").exists() and not (project / "b").exists()


@pytest.mark.parametrize("permission", ['bash:\n    "*": ask', '"*": ask\n  bash:'])
async def test_opencodes_ask_asks_unless_a_later_entry_allows(files, anything_goes, server, project, permission):
    files({".opencode/agents/qa.md": f'---\npermission:\n  {permission}\n    "touch a*": allow\n---\nYou test.'})
    server.respond = cast([spawn("a", persona="qa"), WAIT, "done"], a=[sh("touch a"), sh("touch a; touch b"), "ok"])
    chat = await anything_goes()
    await chat.say("go")
    request = await chat.reply(False)
    await chat.idle()
    assert (request.body, request.why) == ("touch a; touch b", "the role qa says to ask")
    assert (project / "a").exists() and not (project / "b").exists()


@pytest.mark.parametrize(("typed", "first"), [("/audit", []), ("go", [call("load_skill", name="audit")])])
async def test_a_skills_denials_hold_until_the_next_message(files, anything_goes, server, project, typed, first):
    files({".claude/skills/audit/SKILL.md": "---\ndisallowed-tools: Edit, Bash(touch *)\n---\nLook."})
    lead = [*first, call("write_file", path="a", content="x"), spawn("kid"), WAIT, "done", sh("touch c"), "done"]
    server.respond = cast(lead, kid=[sh("touch b"), "could not"])
    chat = await anything_goes()
    await chat.ask(typed)
    assert any("the skill audit does not let you use write_file" in each for each in results(server))
    await chat.ask("now change it")
    assert [(project / name).exists() for name in "abc"] == [False, False, True]


async def test_a_command_attaches_the_projects_files_and_no_others(files, anything_goes, server):
    body = "See @docs/a.md, @$0, `@docs/c.md`, @.env, @../outside.txt, @vault/d.md and @nobody."
    files({".claude/commands/look.md": body, ".claude/settings.json": {"permissions": {"deny": ["Read(vault/)"]}}})
    files({"docs/a.md": "first file", "docs/b.md": "second file"})
    files(dict.fromkeys(["docs/c.md", ".env", "../outside.txt", "vault/d.md"], "kept back"))
    server.script("done")
    await (await anything_goes()).ask("/look docs/b.md")
    sent = server.requests[-1].last
    assert "first file" in sent and "second file" in sent and "kept back" not in sent
    assert sent.count("was not attached") == 3


async def test_a_commands_model_is_for_one_turn_and_of_the_same_provider(files, configure, start, server):
    configure(models={"openai/small": {}})
    files(
        {
            ".claude/commands/a.md": "---\nmodel: small\n---\nA.",
            ".claude/commands/b.md": "---\nmodel: ollama/x\n---\nB.",
        }
    )
    server.script("one", "two", "three")
    chat = await start()
    for text in ("/a", "more", "/b"):
        await chat.ask(text)
    first, second, third = (each.body["model"] for each in server.requests)
    assert first == "small" and second == third != "small"
    assert "only a command in your own folders may name another provider" in chat.notices()


async def test_a_command_goes_to_the_agent_that_it_names(files, start, server):
    files({".opencode/commands/git/check.md": "---\nagent: qa\n---\nCheck $1.", ".opencode/agents/qa.md": "You test."})
    server.respond = lambda request: "passed" if "You test." in str(request.messages[0]) else "done"
    chat = await start(attended=False)
    assert (await chat.ask("/git:check parser")).ok
    child = await until(lambda: next((each for each in server.requests if "You test." in str(each.messages[0])), None))
    assert "Check parser." in str(child.messages)
    assert "was given to a subagent" in str(server.requests[-1].messages)


async def test_a_command_for_opencodes_plan_agent_cannot_edit(files, anything_goes, server, project):
    files({".opencode/commands/think.md": "---\nagent: plan\n---\nThink."})
    server.script(call("write_file", path="a", content="x"), "done")
    await (await anything_goes()).ask("/think")
    assert results(server)[0].startswith("Not run: the command think")


@pytest.mark.parametrize("name", [".mcp.json", ".vscode/mcp.json"])
async def test_an_mcp_file_is_taken_up_as_it_is_saved(files, start, server, name):
    files({".vscode/settings.json": "{}"})
    chat = await start()

    def saved_and_asked():  # The watcher starts in the background, so the first saves may come before it.
        files({name: {"mcpServers": {"late": {"command": "true"}}}})
        return chat.view.requests

    await until(saved_and_asked, pause=0.3)
    assert "late" in (await chat.asked()).body
    assert not server.requests


async def test_opencodes_patterns_choose_skills_and_keep_a_role_in_the_project(files, anything_goes, server):
    permission = 'skill:\n    "*": deny\n    "core-*": allow\n  external_directory: deny'
    files({".opencode/agents/qa.md": f"---\npermission:\n  {permission}\n---\nYou test.", "../far.txt": "far"})
    files({".claude/skills/core-a/SKILL.md": "Kept.", ".claude/skills/other/SKILL.md": "Left out."})
    calls = [call("load_skill", name="core-a"), call("load_skill", name="other"), call("read_file", path="../far.txt")]
    server.respond = cast([spawn("a", persona="qa"), WAIT, "done"], a=[calls, "ok"])
    chat = await anything_goes()
    await chat.ask("go")
    last = [each for each in server.requests if "You test." in str(each.messages[0])][-1]
    kept, other, far = (each["content"] for each in last.messages if each["role"] == "tool")
    assert "Kept." in kept and "There is no skill" in other and far.startswith("Not run: the role qa may not reach")
    assert "no tool here" not in chat.notices()


def test_a_jazz_persona_in_json_loads(write, home, project):
    write(Path.home() / ".jazz/personas/x1.json", {"name": "pirate", "systemPrompt": "Say arr.", "tone": "loud"})
    assert Library(home, project).persona("pirate").prompt == "Say arr.\nTone: loud"


def test_links_are_followed_once_for_a_folder_and_never_out_of_the_project(files, home, project, monkeypatch):
    files({f".claude/skills/group/s{number}/SKILL.md": "Do it." for number in range(100)})
    files({"../outside/deep/far/SKILL.md": "Private."})
    (project / ".claude/skills/group/link").symlink_to(project.parent / "outside")
    followed, realpath = [], os.path.realpath
    monkeypatch.setattr(os.path, "realpath", lambda path, **more: followed.append(path) or realpath(path, **more))
    library = Library(home, project)
    assert len(library.skills) == 100 and "outside the workspace" in library.skipped_skills["far"]
    assert len(followed) < 30


async def test_a_commands_denials_outlast_an_interrupt_and_a_retry(files, start, server):
    files({".claude/commands/audit.md": "---\ndisallowed-tools: Edit\n---\nLook at !`touch x`."})
    server.script(call("write_file", path="a", content="x"), "done")
    chat = await start()
    await chat.say("/audit")
    await chat.asked()
    await chat.do(chat.interrupt())
    await chat.idle()
    await chat.do(chat.retry())
    await until(lambda: len(server.requests) == 2 or chat.view.requests)
    assert results(server)[0].startswith("Not run: the command audit")


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (".claude/agents/r.md", "name: r\ntools: Read, Bash(echo:*)"),
        (".opencode/agents/r.md", 'permission: {edit: deny, bash: {"*": deny, "echo *": allow}}'),
        (".opencode/agents/r.md", 'permission: {edit: {"*": deny, "docs/*": allow}}'),
    ],
)
async def test_a_role_cannot_write_with_a_redirect_what_it_may_not_edit(files, start, server, project, path, fields):
    files({path: f"---\ndescription: r\n{fields}\n---\nWork.", "kept": "mine"})
    commands = [sh("echo x > kept"), sh("echo shown 2> /dev/null")]
    server.respond = cast([spawn("a", persona="r"), WAIT, "done"], a=[commands, "ok"])
    await (await start(approval_policy="high-risk")).ask("go")
    refused, shown = [request for request in server.requests if request.is_child][-1].results
    assert ("may not edit kept" in refused, shown, (project / "kept").read_text()) == (True, "shown", "mine")
