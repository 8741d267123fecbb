"""The real chat, killed at random moments and fed by a failing server. `make soak` raises both counts."""

import asyncio
import itertools
import json
import math
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from bandstand.runtime.api import updates as up
from bandstand.runtime.llm.messages import groups
from bandstand.runtime.store.ledger import read_spend
from support.driving import Driven, alive, wait_until
from support.formats.base import named_event
from support.server import FORMATS, WAIT, Reply, call, spawn
from support.terminal import Terminal

KILLS = int(os.environ.get("SOAK_KILLS", "6"))
TURNS = int(os.environ.get("SOAK_TURNS", "40"))
# The kills are dealt out to conversations, ten to each at most, and the conversations take the formats in turn.
CONVERSATIONS = max(len(FORMATS), math.ceil(KILLS / 10))
FILLER = "a line that no edit touches\n" * 30_000
STUBBORN = "trap '' TERM; sleep 90 | cat"


@pytest.fixture(autouse=True)
def small_window(home, write):
    write(home.settings / "agents/default.json", {"config": {"llm": {"maxContextTokens": 16_000}}})


def chat(name, **options):
    return Terminal("--conversation", name, "--approval-policy", "high-risk", **options)


def last_calls(request):
    """What the model called last, or nothing if it has been spoken to since."""
    if request.messages[-1]["role"] != "tool":
        return []
    reply = next(each for each in reversed(request.messages) if each["role"] == "assistant")
    return [each["function"]["name"] for each in reply["tool_calls"]]


def busy_team():
    """Each turn has two children, edits, commands, and an answer long enough to bring on a compaction."""
    numbers = itertools.count()

    def respond(request):
        number, called = next(numbers), last_calls(request)
        if request.is_summary:
            return Reply("A summary. " * 20, pace=0.002)
        if request.is_child and not called:
            written = call("write_file", path=f"part{number % 3}", content=f"<{number}>" * 300)
            return [written, call("execute_command", command="sleep 0.03; echo ran")]
        if request.is_child:
            return Reply("The child's report. " * 5, pace=0.002)
        if not called:
            edit = call("edit_file", path="big", old="END\n", new=f"edit {number}\nEND\n")
            return [spawn(f"a{number}"), edit, call("execute_command", command=STUBBORN, background=True), spawn("b")]
        return Reply("Some words. " * 1200, size=700, pace=0.003) if "wait_subagents" in called else WAIT

    return respond


def shown_as_sent(terminal):
    """The messages above the composer."""
    above, rule, _ = terminal.text().partition("─" * 60)
    return set(re.findall(r"message-\d+-end", above)) if rule else set()


def talk_until_killed(terminal, server, chance, numbers):
    """Returns the messages that were seen as sent, and processes that were started."""
    seen = set()
    goal, delay = len(server.requests) + chance.randint(0, 24), chance.uniform(0, 0.12)
    gaps = random.Random(chance.random())
    if goal == len(server.requests):
        delay *= 12  # While it starts, and mends what the last kill left.
    else:
        terminal.sees("high-risk")
    next_message = 0.0

    def step():
        nonlocal next_message
        assert terminal.process.poll() is None, terminal.text()
        seen.update(shown_as_sent(terminal))
        if time.monotonic() > next_message and b"high-risk" in terminal.raw:
            terminal.send(f"message-{next(numbers)}-end\r")
            next_message = time.monotonic() + gaps.uniform(0.3, 2)

    terminal.until(lambda: step() or len(server.requests) >= goal, 120)
    started = psutil.Process(terminal.process.pid).children(recursive=True)
    moment = time.monotonic() + delay
    while (left := moment - time.monotonic()) > 0:
        terminal.read(left)
    terminal.process.kill()
    terminal.exit_status()
    return seen | shown_as_sent(terminal), [each.pid for each in started]


def working_in(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.cwd() == str(folder) and alive(process.pid):
                found.append(process.pid)
    return found


def check_files(project, home):
    assert re.fullmatch(r"(edit \d+\n)*END\n", (project / "big").read_text().removeprefix(FILLER))
    for path in project.glob("*" if sys.platform == "linux" else "[!.]*"):
        if "part" in path.name:
            assert re.fullmatch(r"(<\d+>)\1{299}", path.read_text()), path
        else:  # A kill just before the rename leaves a whole draft.
            assert path.read_text().endswith("END\n"), path
    for path in home.data.rglob("*.json"):
        json.loads(path.read_text())


async def nearly_fill_the_window(name):
    async with Driven(id=name) as conversation:
        while not conversation.view.spends or conversation.view.spends[-1].prompt_tokens < 11_000:
            assert (await conversation.ask("Earlier words. " * 300)).ok


async def resumed_copy(home, name):
    """Resumes a copy, so that the program's next start finds the damage itself."""
    copy = home.conversations / "copy"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(home.conversations / name, copy)
    async with Driven(id="copy") as resumed:
        assert all(agent.state.ended for agent in resumed.view.subagents())
        for agent in resumed.engine.team.agents.values():
            for first, *results in groups(agent.history.messages):
                assert first["role"] != "tool"
                called = sorted(each["id"] for each in first.get("tool_calls", []))
                assert called == sorted(each["tool_call_id"] for each in results)
        said = " ".join(entry.text for entry in resumed.view.lead.entries if entry.kind == "user")
        return said, " ".join(each.text for each in resumed.of(up.DraftReturned)), resumed.notices()


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("first", "format"), list(zip(range(CONVERSATIONS), itertools.cycle(FORMATS))))
def test_a_kill_at_any_moment_loses_nothing(server, speak, home, project, first, format):
    speak(format)
    (project / "big").write_text(FILLER + "END\n")
    asyncio.run(nearly_fill_the_window("k"))
    server.respond, numbers, kept, tally = busy_team(), itertools.count(), set(), Counter()
    for seed in range(first, KILLS, CONVERSATIONS):
        with chat("k") as terminal:
            seen, started = talk_until_killed(terminal, server, random.Random(seed), numbers)
        wait_until(lambda started=started: not any(map(alive, started)) and not working_in(project))
        check_files(project, home)
        said, returned, notices = asyncio.run(resumed_copy(home, "k"))
        assert not {each for each in kept | seen if each not in said + returned}, f"seed {seed}"
        kept = {each for each in kept | seen if each in said}
        tally.update(kills=1, shown=len(seen), returned=bool(returned), torn="damaged" in notices)
    server.respond = lambda request: "still here"
    with chat("k") as terminal:
        terminal.sees("high-risk")
        terminal.send("and now?\r")
        terminal.sees("still here")
    tally.update(edits=(project / "big").read_text().count("\nedit "))
    tally.update(compactions=sum(request.is_summary for request in server.requests))
    tally.update(drafts=len(list(project.glob(".*"))))
    print(dict(tally))
    assert all(tally[each] for each in ("shown", "edits", "compactions"))


ERROR_EVENTS = {
    "chat": b'data: {"error": {"message": "overloaded"}}\n\n',
    "messages": named_event("error", error={"type": "overloaded_error", "message": "Overloaded"}),
    "responses": named_event("error", code="server_error", message="The server had an error.", sequence_number=0),
}


class FailingModel:
    """Fails a fifth of its calls, and counts what it completed."""

    def __init__(self, format):
        self.format = format
        self.chance, self.completed, self.failures = random.Random(9), Counter(), Counter()

    def __call__(self, request):
        if self.chance.random() < 0.2:
            return self._failure()
        usage = {"prompt_tokens": request.prompt_tokens, "completion_tokens": self.chance.randint(1, 99)}
        self.completed.update(usage, calls=1)
        text, calls = self._success(request)
        return Reply(text, calls, usage=usage, usage_at=self.chance.choice(["own", "last"]), size=80)

    def _success(self, request):
        if request.is_summary:
            return "A summary.", []
        if "spawn_subagent" in (called := last_calls(request)):
            return "", [WAIT]
        choices = [[call("ls")], [call("write_file", path="f", content=str(self.chance.random()))], [("ls", '{"cut')]]
        choices += [[call("execute_command", command="echo hi")], *([] if request.is_child else [[spawn("a")]])]
        if not called and self.chance.random() < 0.5:
            return "", self.chance.choice(choices)
        return "**Some** words. " * self.chance.randint(0, 50), []

    def _failure(self):
        text = "The start of an answer that never ends."
        ways = {
            "rate limit": (5, Reply(status=429, headers={"Retry-After": "0"})),
            "server error": (5, Reply(status=self.chance.choice([500, 502, 503, 529]))),
            "refused": (2, Reply(status=self.chance.choice([400, 401, 404]))),
            "overflow": (1, Reply(status=400, error="maximum context length exceeded")),
            "closed at once": (3, Reply(text, drop_after=0)),
            "closed in text": (4, Reply(text, drop_after=2)),
            "closed in a call": (3, Reply(calls=[call("write_file", path="never", content=text)], drop_after=2)),
            "not JSON": (3, Reply(raw=b'data: {"choices": [\xff\n\n')),
            "error event": (3, Reply(raw=ERROR_EVENTS[self.format])),
            "silence": (1, Reply(text, hold=threading.Event(), hold_after=1)),
        }
        (way,) = self.chance.choices(list(ways), [weight for weight, _ in ways.values()])
        self.failures[way] += 1
        return ways[way][1]


class Logs:
    """Follows a conversation's files as they grow."""

    def __init__(self, folder):
        self.folder, self.read_to, self.live, self.turns = folder, {"lead": 0}, set(), 0

    def idle_after(self, turns):
        while (self.folder / f"a{len(self.read_to)}.jsonl").exists():
            self.live.add(name := f"a{len(self.read_to)}")
            self.read_to[name] = 0
        for name in {"lead", *self.live}:
            with suppress(FileNotFoundError), (self.folder / f"{name}.jsonl").open("rb") as file:
                file.seek(self.read_to[name])
                for line in itertools.takewhile(lambda line: line.endswith(b"\n"), file):
                    self.read_to[name] += len(line)
                    self._take(name, json.loads(line))
        return self.turns >= turns and not self.live

    def _take(self, name, record):
        if record.get("type") == "run_ended":
            self.live.discard(name)
        elif record.get("type") == "run_started":
            self.live.add(name)
        elif name == "lead" and record.get("message", {}).get("source") == "user":
            self.turns += 1
            self.live.add(name)


def resources(process):
    return {
        "megabytes": round(process.memory_info().rss / 1e6, 1),
        "threads": process.num_threads(),
        "descriptors": process.num_fds(),
        "processes": len(process.children(recursive=True)),
    }


@pytest.mark.timeout(120 + 3 * TURNS)
@pytest.mark.parametrize("format", FORMATS)
def test_a_long_conversation_with_a_failing_server_levels_off(server, speak, home, project, configure, format):
    speak(format)
    configure(idleTimeout=2)
    model = server.respond = FailingModel(format)
    logs, samples = Logs(home.conversations / "long"), []
    with chat("long", emulate=False) as terminal:
        terminal.until(lambda: b"high-risk" in terminal.raw)
        for turn in range(1, TURNS + 1):
            terminal.send(f"turn {turn}\r")
            terminal.until(lambda turn=turn: logs.idle_after(turn), 90)
            samples.append(resources(psutil.Process(terminal.process.pid).children()[0]))
            assert b"Traceback" not in terminal.raw
            del terminal.raw[:-600], server.requests[:]
        terminal.send("\x04")
        assert terminal.exit_status() == 0
    print(dict(model.completed), dict(model.failures), *samples[TURNS // 10 - 1 :: TURNS // 10], sep="\n")
    counted = [entry.spent for entry in read_spend(home) if not entry.spent.estimated]
    assert model.completed == {
        "calls": len(counted),
        "prompt_tokens": sum(each.prompt_tokens for each in counted),
        "completion_tokens": sum(each.completion_tokens for each in counted),
    }
    assert not (project / "never").exists()
    assert not any("Traceback" in path.read_text() for path in (home.data / "logs").glob("*"))
    # The transcript itself grows, by some 5 kB a turn. A short run is still loading things, such as the catalog.
    slack = {"megabytes": 30 if TURNS < 300 else 0.02 * TURNS / 2, "threads": 3, "descriptors": 4, "processes": 1}
    for name, allowed in slack.items():
        middle, end = (min(each[name] for each in samples[stop - 8 : stop]) for stop in (TURNS // 2, TURNS))
        assert end <= middle + allowed, name


KILLED_WHILE_WRITING = """
import pathlib, resource, signal
from bandstand.runtime.base.files import write_whole
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
write_whole(pathlib.Path("f"), bytes(100_000))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a hidden draft stays beside the file")
def test_a_kill_in_the_middle_of_a_write_leaves_no_part_of_it(project):
    (project / "f").write_text("old")
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING], check=False).returncode == -signal.SIGXFSZ
    assert {path.name: path.read_text() for path in project.iterdir()} == {"f": "old"}
