"""Whatever goes wrong in the screen, the terminal or the disk, the agents' work and the user's words are kept."""

import errno
import itertools
import select
import signal
import time

import pytest

from bandstand.app.screens.chat import ChatScreen
from bandstand.runtime.api.commands.turns import Send
from bandstand.runtime.base import jsonl
from bandstand.runtime.engine import journal
from bandstand.widgets.composer import Composer
from support.driving import until, wait_until
from support.server import WAIT, Reply, call, cast, held, spawn
from support.terminal import BANDSTAND, Terminal


def fail(*arguments, **named):
    raise ZeroDivisionError("on purpose")


async def fail_later():
    fail()


def logged(home):
    return "".join(path.read_text() for path in home.logs.glob("*"))


FAULTS = {
    "a row": lambda chat, patch: patch.setattr(chat.meters, "draw", fail),
    "the list": lambda chat, patch: patch.setattr(chat.subagents, "draw", fail),
    "the card": lambda chat, patch: (patch.setattr(chat.card, "draw", fail), chat.action_redraw()),
    "the composer": lambda chat, patch: (patch.setattr(Composer, "render_line", fail), chat.composer.refresh()),
    "layout": lambda chat, patch: (patch.setattr(chat.marker, "_size_updated", fail), chat.refresh(layout=True)),
    "a timer": lambda chat, patch: chat.set_interval(0.01, fail),
    "a worker": lambda chat, patch: chat.run_worker(fail_later()),
    "an action": lambda chat, patch: (
        patch.setattr(ChatScreen, "action_unfold", fail),
        chat.app.simulate_key("ctrl+o"),
    ),
    "a container's handler": lambda chat, patch: chat.composer.parent.call_later(fail),
}


@pytest.mark.parametrize("place", FAULTS)
async def test_a_fault_in_the_screen_is_one_line_and_the_agents_go_on(chat, server, monkeypatch, caplog, place):
    stream = held("Some words. " * 20, hold_after=5)
    server.respond = cast([[spawn("a"), spawn("b")], WAIT, "all reported"], others=[stream])
    async with chat() as user:
        await user.send("go")
        await until(lambda: sum(request.is_child for request in server.requests) == 2)
        with monkeypatch.context() as patch:
            user.app.call_later(FAULTS[place], user.chat, patch)
            await user.sees("Something went wrong (ZeroDivisionError: on purpose)")
            stream.hold.set()
            await user.sees("all reported")
        assert [child.state for child in user.view.subagents()] == ["done", "done"]
        await user.type("still typing")
        await user.sees("› still typing")
        assert len([record for record in caplog.records if record.exc_info]) == 1
        user.app.faults.clear()


def test_opening_and_closing_the_find_bar_and_a_tiny_terminal_break_nothing(server, home):
    server.respond = cast(
        [[spawn("a"), spawn("b")], "under way"], others=[held("Words. " * 900, pace=0.02, hold_after=500)]
    )
    with Terminal("go", emulate=False) as terminal:
        terminal.until(lambda: b"under way" in terminal.raw)
        for key, seconds in itertools.product(["\x1b[27u", "\x14"], [0.002, 0.01, 0.03, 0.06, 0.15]):
            for each in ("\x06", key):
                terminal.send(each)
                resume = time.monotonic() + seconds  # A person's rhythm, and not a wait.
                terminal.until(lambda resume=resume: time.monotonic() >= resume)
        for size in [(4, 24), (1, 1), (120, 40)]:
            terminal.raw.clear()
            terminal.resize(*size)
            terminal.until(lambda size=size: f"\x1b[{size[1]};1H".encode() in terminal.raw)
        terminal.send("\x06你")
        terminal.until(lambda: b"no matches" in terminal.raw)
    assert not logged(home)


async def test_undo_works_in_a_draft_that_scrolls(chat):
    async with chat(size=(40, 12)) as user:
        await user.type("kept ")
        await user.paste("line\n" * 10)
        await until(lambda: user.chat.composer.scroll_y)
        await user.press("ctrl+underscore")
        assert (user.draft, user.chat.composer.cursor_location) == ("kept ", (0, 5))


def test_escape_then_tab_is_not_shift_tab_and_shift_tab_answers_nothing(server, project):
    def writer(request):
        return "written" if request.step else call("write_file", path=request.task.split()[0], content="x")

    server.respond = cast([[spawn(f"c{n}") for n in range(5)], "under way", "heard you"], others=writer)
    with Terminal("go") as terminal:
        terminal.sees("under way", "1 of 5")
        terminal.send("\x1b\t")
        terminal.sees("y approve", "v view", "low-risk")
        terminal.send("\t\x1b[Z")
        terminal.sees(" workspace · ")
        terminal.send("a new turn reloads the settings\r")
        terminal.sees("heard you", "1 of 5")
        assert not list(project.iterdir())
        terminal.until(lambda: terminal.send("\x19") or "1 of 4" in terminal.text())
        terminal.until(lambda: list(project.glob("c?")))


@pytest.fixture
def disk(monkeypatch):
    """Saving fails while the list that this returns is not empty."""
    full, append = [], jsonl.append

    def append_unless_full(*arguments):
        if full:
            raise OSError(errno.ENOSPC, "No space left on device")
        return append(*arguments)

    monkeypatch.setattr(jsonl, "append", append_unless_full)
    monkeypatch.setattr(journal, "RETRY_SECONDS", 0.02)
    return full


async def test_leaving_unsaved_turns_asks_and_keeps_trying(chat, server, disk):
    server.script("an answer worth keeping")
    async with chat(size=(160, 40), id="first") as user:
        disk.append("full")
        await user.send("go")
        await user.sees("worth keeping", "not saved")
        await user.idle()
        await user.send("/new")
        await user.dialog("Start anew?")
        await user.sees("No space left on device")
        await user.press("y")
        await user.sees("not saved: No space left on device, in an earlier conversation")
        await user.send("/quit")
        await user.dialog("Quit?")
        await user.press("n")
        await user.back_in_chat()
        disk.clear()
        await user.no_longer_sees("not saved")
        await user.app.open("first")
        await user.sees("an answer worth keeping")


def test_a_signal_stops_the_work_although_the_terminal_has_stopped_reading(server, home):
    server.respond = cast(
        [[spawn(name) for name in "abc"], Reply("你好 **x** " * 3000, size=600, pace=0.05)], others=[held()]
    )
    with Terminal("go", size=(200, 60), emulate=False) as terminal:
        terminal.until(lambda: len(server.requests) == 5)
        wait_until(lambda: not select.select([], [terminal.slave], [], 0)[1])
        wait_until(lambda: any(request.finished for request in server.requests[1:]))
        terminal.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not server.active, seconds=10)
        assert terminal.process.wait(20) == 143
    assert b'"state":"stopped"' in next(home.conversations.glob("*/a1.jsonl")).read_bytes()


def test_a_terminal_that_reads_again_is_brought_up_to_date(server):
    server.script(Reply("".join(f"Line {n} {'word ' * 10}\n\n" for n in range(150)) + "The last.", size=60, pace=0.01))
    with Terminal("go", size=(80, 24)) as terminal:
        terminal.sees("Line 1")
        wait_until(lambda: server.requests[0].finished)
        terminal.sees("The last.", "Line 149")


def test_a_signal_stops_the_work_while_the_editor_is_open(server, project, write):
    editor = write(project / "editor", "#!/bin/sh\necho editing\nread line\n")
    editor.chmod(0o755)
    server.script(held())
    with Terminal("go", environment={"VISUAL": str(editor)}) as terminal:
        terminal.until(lambda: server.active)
        terminal.send("\x07")
        terminal.until(lambda: b"editing" in terminal.raw)
        terminal.process.send_signal(signal.SIGTERM)
        terminal.until(lambda: not server.active, seconds=10)
        terminal.send("\n")
        assert terminal.exit_status() == 143


@pytest.mark.parametrize("limit", ["-n", "-Sn"])
def test_300_children_finish_with_256_open_files(server, configure, limit):
    configure(maxLiveSubagents=300)
    server.check_types = False
    start = [call("map_subagents", task="{{input}}", inputs=[f"{group}{n}" for n in range(100)]) for group in "abc"]
    answer = held("found")
    server.respond = cast([start, WAIT, "the end"], others=[answer])
    with Terminal("-c", f'ulimit {limit} 256; exec "$0" go', BANDSTAND, program="/bin/sh", emulate=False) as terminal:
        if limit == "-Sn":
            terminal.until(lambda: server.active == 300)
        else:
            terminal.until(lambda: b"ulimit -n" in terminal.raw and server.active >= 40)
        answer.hold.set()
        terminal.until(lambda: sum(request.is_child and request.finished for request in server.requests) == 300)
        assert b"Nothing answers" not in terminal.raw


async def test_retry_goes_on_after_a_compaction(chat, server):
    replies = ["one", "two", "three", Reply(status=400, error="refused"), "went on"]
    server.respond = lambda request: "A summary." if request.is_summary else replies.pop(0)
    async with chat() as user:
        for expected in ("one", "two", "three", "refused"):
            await user.paste("some words " * 100)
            await user.press("enter")
            await user.sees(expected)
            await user.idle()
        await user.send("/compact")
        await until(lambda: server.requests[-1].is_summary)
        await user.idle()
        await user.send("/retry")
        await user.sees("went on")
        await user.idle()
        await user.send("/retry")
        await user.sees("nothing to retry")


async def test_retry_during_a_turn_says_to_wait(chat, server):
    server.script(held())
    async with chat() as user:
        await user.send("go")
        await until(lambda: server.requests)
        await user.send("/retry")
        await user.sees("The agent is working")


async def test_two_windows_in_one_folder_each_keep_their_draft(chat, home):
    async with chat() as first:
        await first.type("the first's")
        await until(lambda: list(home.data.glob("drafts/*.json")))
        async with chat() as second:
            await second.caught_up()
            await second.type("the second's")
            assert second.draft == "the second's"
    async with chat() as first, chat() as second:
        await until(lambda: first.draft and second.draft)
        assert {first.draft, second.draft} == {"the first's", "the second's"}


async def test_exporting_to_an_impossible_path_says_why(chat):
    async with chat() as user:
        await user.send("go")
        await user.idle()
        await user.send("/export ~nosuchuser/a.md")
        await user.sees('There is no user "nosuchuser"')
        await user.send(f"/export {'x' * 260}")
        await user.sees("Cannot write")


async def test_a_message_is_on_its_way_before_the_disk_is_written(chat, server, monkeypatch):
    """A hang-up can come during that write, and ends a chat that has no work in hand."""
    server.script("heard")
    async with chat() as user:
        order = []
        send = user.app.client.send
        monkeypatch.setattr(user.app.client, "send", lambda command: order.append(type(command)) or send(command))
        monkeypatch.setattr(user.chat.drafts, "remember", order.append)
        await user.send("go")
        await user.sees("heard")
        assert order.index(Send) < order.index("go")
