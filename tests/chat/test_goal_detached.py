"""A team is sent after a goal and left alone, in the real program."""

from support.copies import isolated, merge, put
from support.live import bandstand, none_is_left
from support.server import WAIT, cast, held
from support.terminal import Terminal


def test_a_bare_attach_finds_the_goal_met(server, project, home):
    too_early = held("All tests pass!")
    server.respond = cast(
        [too_early, [isolated("a"), isolated("b")], WAIT, WAIT, merge("a"), merge("b"), "Now they do."],
        a=[put("a", "x"), "ok"],
        b=[put("b", "x"), "ok"],
    )
    try:
        with Terminal("--max-cost", "5", "--approval-policy", "high-risk", "--check", "cat a b") as first:
            first.sees("scripted")
            first.send("/goal mend both --partial-merges\r")
            first.sees("cycle 1 of 20")
            first.send("/detach\r")
            assert first.exit_status() == 0
    finally:
        too_early.hold.set()
        none_is_left(home)
    assert (project / "a").exists() and (project / "b").exists()
    with Terminal("attach", cwd="/") as second:
        second.sees("Goal met", "While you were away", "goal met after 2 cycles")
        second.send("/quit\r")
        assert second.exit_status() == 0
    with Terminal("attach") as third:  # It has been seen now.
        assert (third.exit_status(), b"No conversation is live" in third.raw) == (1, True)
    assert bandstand("ps").stdout == "No conversation is live.\n"
