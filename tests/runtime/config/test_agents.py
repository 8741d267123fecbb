import json

import pytest
from aiohttp import web

from bandstand.runtime.config.library import Library
from bandstand.runtime.config.settings import save_settings
from bandstand.runtime.exceptions import ConfigError
from support.server import WAIT, Reply, call, cast, spawn

SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
}


@pytest.fixture
def library(home, project):
    return lambda: Library(home, project)


@pytest.fixture
def first_request(start, server):
    async def first_request(**options):
        chat = await start(**options)
        assert (await chat.ask("hi")).ok
        return server.requests[-1]

    return first_request


@pytest.mark.parametrize("encode", SAVED_AS.values(), ids=SAVED_AS)
async def test_files_load_as_editors_save_them(home, project, write, first_request, encode):
    settings = home.config_file.read_text().removesuffix("}") + ', // a comment\n"agent": "café",\n}'
    write(home.config_file, encode(settings))
    write(home.settings / "agents/a.json", encode('{\n"name": "café", "config": {"persona": "p",},}'))
    write(home.settings / "personas/p/persona.md", encode("---\ndescription: x\n---\nParlez né.\n"))
    write(project / "AGENTS.md", encode("Use thé\ntabs."))
    skill = "---\nname: notes\ndescription: Use for: C# notés\n---\nAbove\n---\nBelow"
    write(project / ".agents/skills/notes/SKILL.md", encode(skill))
    system = (await first_request()).system
    assert all(text in system for text in ("Parlez né.", "Use thé\ntabs.", "- notes: Use for: C# notés"))
    assert "Below" not in system


@pytest.mark.parametrize(
    "config",
    [
        {"persona": "coder", "llm": {"provider": "openai", "model": "gpt-5.4", "maxContextTokens": 60000}},
        {"persona": "coder", "llmProvider": "openai", "llmModel": "gpt-5.4", "maxContextTokens": 60000},
    ],
)
def test_both_forms_of_an_agent_file_load(library, home, write, config):
    write(home.settings / "agents/reviewer.json", {"id": "reviewer", "name": "Reviewer", "config": config})
    agent = library().agent("Reviewer")
    assert (agent.config.llm.route, agent.config.llm.max_context_tokens) == ("openai/gpt-5.4", 60000)
    assert agent.unknown_keys() == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"config": {"deniedTools": ["a"]\n"x": 1}}', "line 2"),
        (
            '{"config": {\n"deniedTools": "execute_command"}}',
            "line 2: config.deniedTools: input should be a valid list",
        ),
        ('{"config": {"deniedTools": ["a"], "deniedTools": []}}', "appears twice"),
        ('{"config": {"denyTools": ["a"], "DeniedTool": ["a"]}}', "would be ignored"),
        ('{"deniedTools": ["a"]}', 'inside "config"'),
        ('{"version": 2}', "upgrade"),
        ("", "empty"),
    ],
)
def test_denials_are_never_lost_quietly(library, home, write, text, words):
    write(home.settings / "agents/default.json", text)
    with pytest.raises(ConfigError, match=words):
        library().agent(None)


def test_settings_that_do_not_parse_are_never_overwritten(home, write):
    write(home.config_file, '{"model": oops}')
    with pytest.raises(ConfigError, match=r"config\.json, line 1"):
        save_settings(home, theme="dusk")
    assert home.config_file.read_text() == '{"model": oops}'


def test_saving_a_setting_keeps_the_users_comments(home, write, library):
    write(
        home.config_file,
        '{\n  // my favourite\n  "theme": "dusk", /* for now */\n  "apiBase": "x",\n  "models": {"theme": {}},\n}\n',
    )
    save_settings(home, theme="daylight", model="a/b", apiBase=None)
    text, settings = home.config_file.read_text(), library().settings
    assert ("// my favourite" in text, "/* for now */" in text) == (True, True)
    assert (settings.theme, settings.model, settings.api_base, list(settings.models)) == (
        "daylight",
        "a/b",
        None,
        ["theme"],
    )


async def test_a_flag_beats_the_agent_which_beats_the_settings(first_request, home, write, configure):
    configure(reasoning="low")
    write(home.settings / "agents/a.json", {"config": {"llm": {"model": "openai/mine", "reasoning": "medium"}}})
    seen = [
        await first_request(**options)
        for options in ({}, {"agent": "a"}, {"agent": "a", "model": "openai/flag", "reasoning": "high"})
    ]
    assert [(each.body["model"], each.body["reasoning_effort"]) for each in seen] == [
        ("scripted", "low"),
        ("mine", "medium"),
        ("flag", "high"),
    ]


async def test_tools_add_the_persona_narrows_and_denials_come_last(start, server, home, write):
    write(home.settings / "personas/p/persona.md", "---\ntools: read_file, grep, ls\n---\nBe brief.")
    config = {"persona": "p", "tools": ["write_file", "*_memory"], "deniedTools": ["grep", "manage_*", "exec_command"]}
    write(home.settings / "agents/a.json", {"config": config})
    chat = await start(agent="a", approval_policy="high-risk")
    await chat.ask("hi")
    assert server.requests[0].tools == ["read_file", "ls", "write_file", "view_memory"]
    assert '"exec_command" in deniedTools' in chat.notices()


async def test_the_first_request_is_at_most_16_kb(first_request, home, write, monkeypatch):
    write(home.settings / "skills/s/SKILL.md", "---\ndescription: A skill\n---\nBody")
    monkeypatch.setenv("TAVILY_API_KEY", "a-key-for-searching")
    request = await first_request()
    assert {"load_skill", "ask_user_question", "spawn_subagent"} < set(request.tools)
    assert int(request.headers["Content-Length"]) <= 16_000


async def test_instructions_come_from_the_root_down_each_turn_and_no_further(start, server, project, write):
    write(project.parent / "AGENTS.md", "ABOVE")
    write(project.parent / ".agents/AGENTS.md", "PERSONAL")
    write(project / ".git", "gitdir: elsewhere")
    write(project / "AGENTS.md", "ROOT " + "x" * 40_000 + " BEYOND")
    write(project / "pkg/AGENTS.md", "NEARER")
    (project / "pkg/deep").mkdir()
    (project / "pkg/deep/AGENTS.md").symlink_to("../../../AGENTS.md")
    server.script(call("cd", path="pkg/deep"), "moved", "ok")
    chat = await start()
    await chat.ask("one")
    await chat.ask("two")
    first, later = server.requests[0].system, server.requests[-1].system
    assert "NEARER" not in first
    assert later.index("PERSONAL") < later.index("ROOT") < later.index("NEARER")
    assert not any(text in later for text in ("ABOVE", "BEYOND"))
    assert all(text in chat.notices() for text in ("over 32 KB", "outside the repository"))


async def test_skills_come_from_three_places_and_load_on_demand(use, server, home, project, write):
    places = {"p": project / ".agents/skills", "u": home.settings / "skills", "h": project.parent / ".agents/skills"}
    for name, folder in places.items():
        write(folder / name / "SKILL.md", f"---\nname: {name}\ndescription: >\n  About\n  {name}\n---\nBody of {name}")
    write(places["h"] / "p/SKILL.md", "---\ndescription: Hidden\n---\n")
    write(places["u"] / "u/ref/a.md", "A reference")
    write(home.settings / "agents/default.json", {"config": {"skills": ["p", "u"]}})
    body, file, escape, unseen = await use(
        *(call("load_skill", name="u", file=file) for file in ("", "ref/a.md", "../../config.json")),
        call("load_skill", name="h"),
    )
    assert "- p: About p\n- u: About u" in server.requests[0].system
    assert not any(text in server.requests[0].system for text in ("Body of", "About h", "Hidden"))
    assert ("Body of u" in body, "ref/a.md" in body, file) == (True, True, "A reference")
    assert ("own files" in escape, "no skill" in unseen) == (True, True)


async def test_memory_is_plain_markdown_that_lasts_for_each_agent(use, home, write):
    for name in ("default", "other"):
        write(home.settings / f"agents/{name}.json", {"config": {"tools": ["Memory"]}})
    *_, viewed = await use(
        *(call("manage_memory", action="add", text=f"- likes {thing}") for thing in ("tabs", "tea", "rain")),
        call("manage_memory", action="replace", old="tabs", text="spaces"),
        call("manage_memory", action="remove", old="- likes tea"),
        call("view_memory"),
    )
    assert viewed == (home.data / "memory/default.md").read_text() == "- likes spaces\n- likes rain\n"


async def test_memory_enters_only_its_own_agents_prompt(first_request, home, write):
    for name in ("default", "other"):
        write(home.settings / f"agents/{name}.json", {"config": {"tools": ["view_memory"]}})
    write(home.data / "memory/default.md", "- likes tea")
    assert "likes tea" in (await first_request()).system
    assert "likes tea" not in (await first_request(agent="other")).system


async def test_edits_apply_on_the_next_turn(start, server, home, write):
    persona = write(home.settings / "personas/coder/persona.md", "Version one.")
    server.respond = cast([spawn("a"), WAIT, "end"], a=["ok"])
    chat = await start(attended=False)
    for text in ("Version two.", "---\ntools: [\n---\nVersion three."):
        write(persona, text)
        await chat.ask("go")
        assert all(request.system.startswith("Version two.") for request in server.requests)
    assert "Reloaded personas/coder/persona.md." in chat.notices()
    assert "persona.md, line 3" in chat.notices()
    assert json.loads(server.requests[-1].results[0])["name"] == "a"


async def test_a_model_that_cannot_call_tools_gets_the_remedy_and_then_only_talks(start, server):
    server.respond = lambda request: Reply(status=400, error="x does not support tools") if request.tools else "Hello."
    assert '"supportsTools": false' in (await (await start()).ask("Hi")).error

    async def show(request):
        return web.json_response({"capabilities": ["completion"]})

    server.routes["/api/show"] = show
    chat = await start(model="ollama/small", api_base=server.root)
    assert (await chat.ask("Hi")).answer == "Hello."
    assert "cannot call tools, so it can only talk" in chat.notices()
