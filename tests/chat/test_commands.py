import json

import pytest
from rich.color import Color, ColorSystem

from bandstand.app.command_list import COMMANDS
from bandstand.runtime.store.listing import list_conversations
from bandstand.themes.colours import BUILT_IN
from support.driving import Driven, until
from support.server import Reply, call


def saved(home):
    return json.loads(home.config_file.read_text())


async def test_new_rename_fork_resume_and_delete(chat, server, home):
    server.respond = lambda request: f"about {request.last}"
    async with chat() as user:
        await user.send("apples")
        await user.sees("about apples")
        await user.send("/fork")
        await user.sees("apples (fork)", "about apples")
        await user.send("/rename Fruit")
        await user.send("pears")
        await user.sees("Fruit", "about pears")
        await user.send("/start")
        await user.sees("Ask a question")
        await user.send("/resume pears")
        await user.dialog("Resume")
        await user.sees("Fruit", "about pears", "$0.0")
        await user.press("ctrl+d")
        await user.dialog("Delete")
        await user.press("y")
        await user.dialog("Resume")
        await user.press("ctrl+u", "enter")
        await user.back_in_chat()
        await user.sees("about apples")
        assert "pears" not in user.text()
    assert [each.title for each in list_conversations(home)] == ["apples"]


async def test_a_conversation_that_is_open_elsewhere_is_offered_as_a_fork(chat):
    async with Driven(id="busy") as other, chat() as user:
        await other.ask("in use")
        await user.send("/resume")
        await user.dialog("Resume")
        await user.press("enter")
        await user.dialog("Open a fork")
        await user.press("y")
        await user.sees("in use (fork)")


async def test_export_holds_the_whole_conversation(chat, server, project):
    server.script(call("execute_command", command="echo '```'"), "The **answer**.")
    async with chat() as user:
        await user.send("the question")
        await user.sees("The answer.")
        await user.send("/export out.md")
        await user.sees("Wrote out.md")
        await user.send("/export out.json")
        await user.sees("Wrote out.json")
    steps = json.loads((project / "out.json").read_text())["steps"]
    assert [step["message"] for step in steps] == ["the question", "", "The **answer**."]
    text = (project / "out.md").read_text()
    assert all(part in text for part in ("# the question", "````\n```\n````", "The **answer**."))


async def test_diff_undo_and_redo(chat, server, project):
    for name in "ab":
        (project / name).write_text("old\n")
    server.script([call("write_file", path=name, content="new\n") for name in "ab"], "changed")
    async with chat(approval_policy="high-risk") as user:
        await user.send("change them")
        await user.sees("1 - old", "1 + new", "changed")
        (project / "b").write_text("mine\n")
        await user.send("/diff")
        await user.sees("2 files changed", "You have also edited: b")
        await user.press("q")
        await user.back_in_chat()
        await user.send("/undo")
        await user.dialog("Go back")
        await user.press("enter")
        await user.dialog("Undo: 2 files would change")
        await user.press("enter")
        await user.dialog("Overwrite your own edits?")
        await user.press("n")
        await user.sees("restored 1 file and the conversation")
        assert [(project / name).read_text() for name in "ab"] == ["old\n", "mine\n"]
        assert user.draft == "change them"
        await user.send("/redo")
        await user.sees("Redid", "changed")
        assert (project / "a").read_text() == "new\n"


async def test_undo_says_that_it_does_not_cover_a_background_command(chat, server):
    server.script(call("execute_command", command="sleep 60; touch late", background=True), "it serves")
    async with chat(approval_policy="high-risk") as user:
        await user.send("serve")
        await user.sees("it serves")
        await user.send("/undo")
        await user.dialog("Go back")
        await user.press("enter")
        await user.sees("Undo does not cover", "No files would be restored")


async def test_the_model_picker_switches_mid_conversation_and_is_remembered(chat, server, home):
    server.models = ["scripted", "bigger"]
    async with chat() as user:
        await user.send("one")
        await user.idle()
        await user.send("/model")
        await user.dialog("Model")
        await user.type("opus-4-8")
        await user.sees("anthropic/claude-opus-4-8", "$5.00 / $25.00", "1M", "no key")
        await user.press("ctrl+u", *"bigger", "enter")
        await user.sees("Using openai/bigger")
        await user.send("two")
        await until(lambda: len(server.requests) == 2)
        assert (server.requests[1].body["model"], server.requests[1].task) == ("bigger", "one")
    assert (saved(home)["model"], saved(home)["apiBase"]) == ("openai/bigger", server.url)


async def test_another_providers_key_never_goes_to_the_old_address(chat, home, monkeypatch, server):
    monkeypatch.setenv("OPENROUTER_API_KEY", "sk-or-0123456789abcdef")
    async with chat(api_base=server.url) as user:
        await user.send("/model openrouter/openai/gpt-6.2-sol")
        await user.sees("Using openrouter")
        await user.send("hello")
        await user.sees("Nothing answers")
    assert not server.requests
    assert "apiBase" not in saved(home)


async def test_first_run_offers_a_running_local_server(chat, server, configure, monkeypatch, home):
    configure(model=None, apiBase=None)
    monkeypatch.setenv("LLAMACPP_API_BASE", server.url)
    async with chat() as user:
        await user.dialog("Welcome")
        await user.sees("llamacpp/scripted", "running in llama.cpp", "Paste a key", "Take the tour")
        await user.press("enter")
        await user.sees("Using llamacpp/scripted")
        await user.send("hello")
        await user.sees("ok", "$0.00")
    assert saved(home)["model"] == "llamacpp/scripted"


async def test_first_run_takes_a_pasted_key_unseen(chat, server, configure, monkeypatch, home):
    configure(model=None, apiBase=None)
    monkeypatch.setenv("OPENROUTER_API_BASE", server.url)
    async with chat() as user:
        await user.dialog("Welcome")
        await user.press("enter")
        await user.dialog("Whose key?")
        await user.send("openrouter")
        await user.dialog("Paste your OpenRouter key")
        await user.paste(" sk-or-0123456789abcdef\n")
        await user.sees("•" * 10)
        assert "sk-or" not in user.text()
        await user.press("enter")
        await user.sees("openrouter/")
        await user.send("hello")
        await until(lambda: server.requests)
    assert server.requests[0].headers["Authorization"] == "Bearer sk-or-0123456789abcdef"
    assert home.credentials_file.stat().st_mode & 0o777 == 0o600


async def test_first_run_takes_an_address(chat, server, configure):
    configure(model=None, apiBase=None)
    async with chat() as user:
        await user.dialog("Welcome")
        await user.send("address")
        await user.dialog("The server's address")
        await user.send(f"127.0.0.1:{server.port}")
        await user.dialog("Model")
        await user.press("enter")
        await user.sees("Using hosted_vllm/scripted")


async def test_creating_an_agent_and_switching_to_it(chat, server, home):
    async with chat() as user:
        await user.send("/create")
        steps = [("name", "Careful One"), ("New agent", "persona"), ("Persona", "default"), ("New agent", "tools")]
        for title, typed in [*steps, ("Tools", "shell"), ("Tools", "memory")]:
            await user.dialog(title)
            screen = user.app.screen
            await user.send(typed)
            await until(lambda screen=screen: user.app.screen is not screen)
        await user.dialog("Tools")
        await user.press("escape")
        for title, typed in [("New agent", "model"), ("Model", "openai/other"), ("New agent", "save")]:
            await user.dialog(title)
            await user.send(typed)
        await user.sees("Created Careful One")
        await user.send("/agent careful one")
        await user.sees("Careful One · openai/other")
        await user.send("hello")
        await user.idle()
        await user.send("/persona researcher")
        await until(lambda: user.view.status["persona"] == "researcher")
        await user.send("again")
        await until(lambda: len(server.requests) == 2)
    first, second = server.requests
    assert ("execute_command" in first.tools, "manage_memory" in first.tools) == (False, True)
    assert ("capable assistant" in first.system, "a researcher" in second.system) == (True, True)


async def test_skills_can_be_browsed_and_invoked_and_context_accounts_for_them(chat, server, project, write):
    write(
        project / ".agents/skills/ship/SKILL.md", "---\nname: ship\ndescription: Cut a release\n---\nTag it **first**."
    )
    write(project / ".agents/skills/broken/SKILL.md", "---\nnever closed")
    write(project / "AGENTS.md", "x" * 40_000)
    async with chat() as user:
        await user.send("/skills")
        await user.dialog("Skills")
        await user.sees("Cut a release", "skipped")
        await user.press("enter")
        await user.sees("Tag it first.")
        await user.press("enter")
        await until(lambda: user.draft == "/ship ")
        await user.send("v2")
        await user.idle()
        assert server.requests[0].last.startswith('/ship v2\n\n<skill name="ship">\nTag it **first**.')
        await user.send("/context")
        await user.sees("Instructions", "Tools (", "cut at 32 KB", "skill ship", "skill broken", "skipped")


async def test_todos_show_and_compact_frees_the_window(chat, server):
    todos = call(
        "manage_todos", todos=[{"text": "Read it", "status": "done"}, {"text": "Fix it", "status": "in_progress"}]
    )
    server.script(todos, "planned", "noted", Reply("A summary."))
    async with chat() as user:
        await user.send("plan")
        await user.sees("▸ Fix it", "1 of 2 todos done", "planned")
        await user.send("more")
        await user.sees("noted")
        await user.idle()
        await user.send("/compact the plan")
        await user.sees("Compacted 4 messages", "planned")
        assert "Stress: the plan" in server.requests[-1].system


async def test_edits_to_files_apply_live_and_a_broken_one_keeps_the_last_good(chat, server, home, write, configure):
    theme = write(home.settings / "themes/mine.yaml", "extends: daylight\naccent: #112233\n")
    agent = write(home.settings / "agents/default.json", {"config": {"persona": "coder"}})
    configure(theme="mine")
    async with chat() as user:
        assert user.app.palette.colours.accent == "#112233"
        await until(
            lambda: write(theme, "accent: '#445566'\n") and user.app.palette.colours.accent == "#445566", pause=0.3
        )
        write(theme, "accent: '#445566'\nerror: reddish\n")
        await until(lambda: 'mine.yaml, line 2: "reddish" is not a colour' in (user.app.flash or [""])[0])
        assert user.app.palette.colours.accent == "#445566"
        write(agent, {"config": {"deniedTools": ["ls"]}})
        await user.sees("Reloaded agents/default.json.")
        write(agent, '{\n"config": {,}}')
        await until(lambda: "default.json, line 2" in user.view.lead.entries[-1].text)
        await user.send("go")
        await until(lambda: server.requests)
        assert "ls" not in server.requests[0].tools


async def test_the_theme_picker_previews_and_saves(chat, home):
    async with chat() as user:
        for last_key, kept in (("escape", "dusk"), ("enter", "daylight")):
            await user.send("/theme")
            await user.dialog("Theme")
            await user.press("down")
            assert user.app.palette.colours.name == "daylight"
            await user.press(last_key)
            await user.back_in_chat()
            await until(lambda kept=kept: saved(home).get("theme", "dusk") == user.app.palette.colours.name == kept)


each_coloured_theme = pytest.mark.parametrize(
    "theme", [theme for theme in BUILT_IN.values() if not theme.uses_terminal_colours], ids=lambda t: t.name
)


@each_coloured_theme
def test_backgrounds_keep_their_meaning_in_256_colours(theme):
    background, surface, added, removed = (
        Color.parse(colour).downgrade(ColorSystem.EIGHT_BIT).get_truecolor()
        for colour in (theme.background, theme.surface, theme.added, theme.removed)
    )
    assert added.green > max(added.red, added.blue)
    assert removed.red > max(removed.green, removed.blue)
    assert surface.red == surface.green == surface.blue
    assert (surface.red > background.red) if theme.dark else (surface.red < background.red)


@each_coloured_theme
def test_text_has_enough_contrast_on_every_background(theme):
    def light(colour):
        channels = [int(colour[at : at + 2], 16) / 255 for at in (1, 3, 5)]
        linear = [each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    inks = ("text", "muted", "accent", "success", "warning", "error", "special", "keyword", "string", "number", "type")
    pairs = [(ink, paper) for ink in inks for paper in ("background", "surface", "selection", "added", "removed")]
    lights = {pair: sorted(light(getattr(theme, name)) for name in pair) for pair in pairs}
    assert {pair for pair, (dark, bright) in lights.items() if bright / dark < 4.5} == set()


async def test_help_and_the_palette_reach_everything(chat, configure):
    configure(keymap={"chat.find": "f3"})
    async with chat() as user:
        await user.press("f1")
        await user.sees("f3", "Find in the transcript")
        await user.press("end")
        await user.sees("/quit")
        await user.press("escape")
        await user.back_in_chat()
        await user.press("ctrl+p")
        await user.dialog("Commands and actions")
        assert {f"/{each.name}" for each in COMMANDS} < {choice.value for choice in user.app.screen.list.choices}
        await user.send("next approval")
        await user.sees("workspace · ")


@pytest.mark.parametrize("size", [(20, 5), (40, 10)])
async def test_a_tiny_terminal_breaks_nothing(chat, server, size):
    server.script(
        Reply(
            "| a | b |\n|-|-|\n| 1 | 2 |\n\n```\ncode\n```",
            [call("spawn_subagent", task="x"), call("write_file", path="f", content="x")],
        )
    )
    async with chat(size=size) as user:
        await user.send("go")
        await user.card()
        await user.press("tab", "a", "escape", "escape", "ctrl+t", "enter", "escape", "ctrl+f", "c", "escape")
        for command, title in (("/help", "Help"), ("/cost", "Cost"), ("/theme", "Theme"), ("/budget", "The cap")):
            await user.send(command)
            await until(lambda title=title: title in getattr(user.app.screen, "heading", ""))
            await user.pilot.pause()
            await user.press("escape")
            await user.back_in_chat()
        await user.pilot.resize_terminal(80, 24)
        await user.sees("wants to create a file")


async def test_the_mouse_can_ask_what_is_in_a_composer_of_no_width(chat):
    async with chat() as user:
        composer = user.chat.composer
        await user.pilot.resize_terminal(1, 24)
        await until(lambda: composer.content_size.width == 0)
        assert composer.placeholder
        assert composer.render_line(0).text == ""
