"""The real chat on pseudo-terminals, left and killed at seeded moments. `make soak` raises the count."""

import itertools
import json
import math
import os
import random
import signal
import time
from contextlib import suppress

import pytest

from bandstand.runtime.host.live import list_live, stop_live
from support.live import hang_up, none_is_left
from support.server import WAIT, Reply, call, sh, spawn
from support.terminal import Terminal

MOMENTS = int(os.environ.get("SOAK_MOMENTS", "6"))
MOMENTS_A_CONVERSATION = 10
WAYS = ("detach", "hang up", "take over", "kill the parent", "kill the runtime", "stop")


def busy_team():
    """Each message starts a child that streams and reads, and one that asks to run a command."""
    numbers = itertools.count()

    def respond(request):
        number, after_call = next(numbers), request.messages[-1]["role"] == "tool"
        if request.is_child and request.task.startswith("asker") and not request.step:
            return sh(f"touch approved{number}; sleep 0.2")
        if request.is_child:
            return Reply("Reading on. " * 20, [call("ls")] if request.step < 2 else [], pace=0.02)
        if "message" in request.last and not after_call and "[Bandstand]" not in request.last:
            return [spawn(f"reader{number}"), spawn(f"asker{number}"), WAIT]
        return Reply("Noted. " * 30, pace=0.01)

    return respond


def read(path):
    return path.read_text() if path.exists() else ""


def come_back(home, flags, *, attach=False, other=None):
    """Open the conversation, whatever became of it. The `other` terminal is read meanwhile, as a real one would be."""
    terminal = Terminal(*(["attach", "soak"] if attach else ["--conversation", "soak", *flags]))

    def shows(*texts):
        if other:
            other.read(0)
        screen = terminal.text()
        return next((text for text in texts if text in screen), None)

    if terminal.until(lambda: shows("Take it over?", "low-risk")) == "Take it over?":
        terminal.send("y")
        terminal.until(lambda: shows("low-risk"))
    return terminal


def leave(terminal, way, home):
    if way == "detach":
        terminal.send("/detach\r")
        assert (terminal.exit_status(), terminal.restored) == (0, True)
    elif way == "hang up":
        hang_up(terminal)
    elif way == "kill the parent":
        terminal.process.kill()
    elif way == "kill the runtime":
        os.kill(list_live(home)[0].pid, signal.SIGKILL)
        terminal.exit_status()
        assert terminal.restored
    else:
        stop_live(home, list_live(home)[0])
        assert (terminal.exit_status(), terminal.restored) == (0, True)
    terminal.until(lambda: not any(each.attached for each in list_live(home)))


@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", range(math.ceil(MOMENTS / MOMENTS_A_CONVERSATION)))
def test_no_message_is_lost_no_answer_made_up_and_no_process_left(server, project, home, seed):
    chance, log = random.Random(seed), home.conversations / "soak/lead.jsonl"
    server.respond, server.check_types = busy_team(), False
    # A hang-up continues under a cap, and otherwise pauses.
    flags = ["--max-cost", "500"] if seed % 2 else []
    ways = [*chance.sample(WAYS, len(WAYS)), *chance.choices(WAYS, k=MOMENTS_A_CONVERSATION)]
    ways = ways[: min(MOMENTS, MOMENTS_A_CONVERSATION)]
    sent, approvals = [], 0
    terminal = come_back(home, flags)
    try:
        for number, way in enumerate(ways):
            sent.append(message := f"<message {number}>")
            terminal.send(f"{message}\r")
            # A message counts as sent once the screen has taken it, and survives a kill once the runtime has.
            taken = home.data / "history.jsonl" if way in ("detach", "hang up") else log
            terminal.until(lambda: message in read(taken))  # noqa: B023
            moment = time.monotonic() + chance.choice([0, 0.02, 0.1, 0.5, 1.2]) * chance.random()
            terminal.until(lambda: time.monotonic() >= moment)  # noqa: B023
            if chance.random() < 0.4:
                terminal.send("\x19")
                approvals += 1
            before = terminal
            with before:
                if way == "take over":
                    terminal = come_back(home, flags, attach=True, other=before)
                    assert (before.exit_status(), before.restored) == (0, True)
                else:
                    leave(before, way, home)
                assert b"Traceback" not in before.raw
            if way != "take over":
                terminal = come_back(home, flags, attach=chance.random() < 0.5)
        terminal.send("<last>\r")

        def heard():
            leads = [request for request in server.requests if not request.is_child]
            return next((text for each in leads[-3:] if "<last>" in (text := json.dumps(each.messages))), None)

        history = terminal.until(heard)
        assert [history.count(message) for message in sent] == [1] * len(sent), ways
        leave(terminal, "stop", home)
    finally:
        with suppress(OSError), terminal:
            for live in list_live(home):
                stop_live(home, live)
        none_is_left(home)
    records = [line for path in log.parent.glob("*.jsonl") for line in path.read_text().splitlines()]
    answers = [line for line in records if '"type":"answered"' in line and json.loads(line)["decision"]]
    assert len(list(project.glob("approved*"))) <= len(answers) <= approvals
    assert not read(home.logs / "bandstand.log")
