"""Plans and goals, from the keyboard."""

import contextlib

import pytest

from bandstand.app.commands.goals import read_goal
from bandstand.runtime.exceptions import BandstandError
from support.driving import until
from support.server import call, held

PLAN = "# Mend the till\n\n1. Round **half up**.\n\nCheck: `test -f fixed`"
FIX = call("write_file", path="fixed", content="x")


async def test_a_plan_is_sent_back_edited_and_accepted_as_a_goal(chat, server, project, monkeypatch):
    server.script("A first plan.", PLAN, FIX, "Done.")
    monkeypatch.setenv("VISUAL", "sed -i.old s/up/even/")
    async with chat(size=(80, 24)) as user:
        monkeypatch.setattr(user.app, "suspend", contextlib.nullcontext)
        await user.send("/plan mend the till")
        await user.sees("Plan mode", "proposes a plan")
        await user.card()
        await user.press("tab", "r")
        await user.dialog("Send the plan back")
        await user.send("say how it rounds")
        await until(lambda: user.chat.card.request and user.chat.card.request.body == PLAN)
        await user.card()
        await user.press("tab", "e")
        await user.sees("as you edited it", "half even")

        await user.card()
        await user.press("ctrl+y")
        await user.dialog("under which policy")
        await user.press("escape")  # Backing out leaves the plan waiting.
        await user.back_in_chat()
        await user.card()
        await user.press("ctrl+y")
        await user.dialog("under which policy")
        await user.press("down", "enter")
        await user.dialog("How is it carried out")
        await user.sees("test -f fixed", "the plan's check")
        await user.press("down", "enter")
        await user.sees("Goal met", "workspace")
        assert "Plan mode" not in user.text()
    assert server.requests[1].last == "say how it rounds"
    assert server.requests[2].says("Round **half even**")
    assert (project / "fixed").exists()


async def test_the_goal_shows_as_it_goes_and_escape_pauses_it(chat, server):
    server.script("Done!", held(), "Done now.", "Hello.")
    async with chat(size=(80, 24)) as user:
        await user.send("/goal mend [the] till --until echo 3 failed; false --max-cycles 5")
        await user.sees("mend [the] till", "cycle 2 of 5 · ", "failed: 3 failed")
        await until(lambda: len(server.requests) == 2)
        await user.press("escape")
        await user.sees("Goal paused", "/goal resume")
        await user.send("/goal")
        await user.dialog("The goal")
        await user.sees("1 of 5", "echo 3 failed; false")
        await user.press("escape")
        await user.back_in_chat()

        await user.send("/goal something else")
        await user.dialog("Replace the goal?")
        await user.press("n")
        await until(lambda: user.draft == "/goal something else")
        await user.press("ctrl+c")
        await user.send("/goal --until true")
        await user.sees("not run yet")
        await user.send("/goal resume")
        await user.sees("✓ Goal met")
        await user.idle()
        await user.send("hello")
        await user.no_longer_sees("✓ Goal met")


async def test_a_goal_that_stops_short_calls_the_user_and_does_not_say_done(chat, server):
    async with chat() as user:
        written = []
        user.app.write_to_terminal = written.append
        await user.send("/goal mend the till --until false")
        await user.sees("Goal stalled")
        await until(lambda: any("[needs you]" in each for each in written))
        assert not any("[done]" in each for each in written)
        await user.send("/goal stop")
        await user.sees("pause, resume and clear")
        await user.send("/goal clear")
        await user.no_longer_sees("! Goal stalled  ")
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("clear the cache until it's empty", ("clear the cache until it's empty", None, None)),
        ("fix it --until pytest -k 'a or b'", ("fix it", "pytest -k 'a or b'", None)),
        ('--max-cycles=3 fix it --until "make test"', ("fix it", "make test", 3)),
        ("fix it\n--until=`make test`", ("fix it", "make test", None)),
        ('--until "./my check" && "b"', ("", '"./my check" && "b"', None)),
    ],
)
def test_what_follows_the_command(typed, read):
    assert read_goal(typed) == read


@pytest.mark.parametrize("typed", ["x --until", "x --max-cycles", "x --max-cycles 0", "x --max-cycles many"])
def test_a_flag_without_its_value_is_named(typed):
    with pytest.raises(BandstandError, match=typed.split()[1]):
        read_goal(typed)
