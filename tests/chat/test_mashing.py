"""The real chat under random input, while children stream and ask. `make soak` raises the count of events."""

import itertools
import json
import math
import os
import signal
import time
from collections import Counter
from pathlib import Path

import pytest

from support.masher import APPROVING, Masher
from support.server import Reply, call, spawn
from support.terminal import Terminal

EVENTS = int(os.environ.get("SOAK_EVENTS", "800"))
FIRST_SEED = int(os.environ.get("SOAK_SEED", "0"))
# Each seed has a launch of its own. Odd seeds may press the approving keys, and even ones never do.
LAUNCHES = max(2, math.ceil(EVENTS / 2500))
MARKDOWN = (
    "## Found\n\nSome **words**, 你好 and a [link](http://a.invalid).\n\n```py\nx = 1\n```\n\n|a|b|\n|-|-|\n|1|2|\n"
)


class RestlessTeam:
    """The lead starts children every two seconds at most. They stream, and make calls that need approval."""

    def __init__(self):
        self.numbers = itertools.count()
        self.next_spawn = 0.0

    def __call__(self, request):
        number = next(self.numbers)
        if request.is_summary:
            return "A summary."
        if request.is_child and request.step < 3:
            # The `workspace` policy allows the write, and only `high-risk` allows the read.
            wanted = call("write_file", path=f"f{number}", content="x\n" * 20), call("read_file", path=".env")
            return Reply(MARKDOWN * (number % 4), [wanted[number % 3 == 0]], pace=0.02)
        if not request.is_child and time.monotonic() > self.next_spawn:
            self.next_spawn = time.monotonic() + 2
            return [spawn(f"c{number}-{each}") for each in range(3)]
        return Reply(MARKDOWN * 3, pace=0.02)


def decisions(home):
    lines = (line for path in home.conversations.glob("*/*.jsonl") for line in path.read_bytes().splitlines())
    return Counter(record["decision"].partition(":")[0] for record in map(json.loads, lines) if "decision" in record)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + LAUNCHES))
def test_mashing_breaks_nothing_and_only_an_approving_key_approves(server, home, project, configure, write, seed):
    may_approve = seed % 2 == 1
    write(home.settings / "mashed.py", f"from support.masher_plugin import confine\nconfine({may_approve=})\n")
    write(project / ".env", "NAME=value\n")
    configure(plugins=["mashed"])
    server.respond, server.check_types = RestlessTeam(), False
    paths = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    environment = {"PYTHONPATH": os.pathsep.join(paths), "VISUAL": "false", "BROWSER": "false"}
    # The flag beats any model that random keys give to an agent.
    with Terminal("go", "--model", "openai/scripted", emulate=False, environment=environment) as terminal:
        terminal.until(lambda: b"[needs you]" in terminal.raw)
        Masher(terminal, seed, left_out="" if may_approve else APPROVING).mash(EVENTS // LAUNCHES)
        terminal.process.send_signal(signal.SIGTERM)
        assert terminal.exit_status() == 143
    print(f"seed {seed}: {EVENTS // LAUNCHES} events, {len(server.requests)} model calls, {dict(decisions(home))}")
    logged = "".join(path.read_text() for path in home.logs.glob("*"))
    assert not logged, logged
    decided = decisions(home)
    assert decided
    if not may_approve:
        assert not [each for each in decided if "approved" in each or "allowed" in each]
