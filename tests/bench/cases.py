"""What is measured. Each case yields (figure, value) pairs; a list of values is a list of key echoes."""

import asyncio
import functools
import itertools
import os
import resource
import statistics
import subprocess
import sys
import time

from bandstand.runtime.api.updates import LEAD, FactsChanged, MessageAdded, Spent
from bandstand.runtime.base.home import Home
from bandstand.runtime.hooks.results import Intent, Risk
from bandstand.runtime.llm.messages import new_id, user_message
from bandstand.runtime.store.listing import summary_of
from bandstand.runtime.store.log import ConversationLog
from bandstand.runtime.workspace.workspace import Workspace
from bench.model import ANSWER, CALL_SECONDS, CALLS_A_CHILD, END, SECONDS, mark, markdown
from bench.programs import MODEL
from support.driving import alive, pid_in

ROUTES = ("direct", "messages", "responses", "litellm")
LAUNCHES = 5
CASES = {}


def case(*programs):
    return lambda function: CASES.setdefault(function.__name__, (function, programs))[0]


def greeted(program):
    program.takes_keys()
    program.enter("bench-hello")
    program.shows(ANSWER)
    program.rest(1)
    return program


@case(*ROUTES, "textual", "vibe")
def launch(setting, scale):
    for _ in range(LAUNCHES):
        with setting.start() as program:
            yield "Launch until it takes keys, s", program.takes_keys()
            if setting.name != "textual":
                program.enter("bench-hello")
                yield "Launch until the first answer shows, s", program.shows(ANSWER) - program.started


@case(*ROUTES, "textual", "vibe")
def rest(setting, scale):
    with setting.start() as program:
        program.takes_keys() if setting.name == "textual" else greeted(program)
        program.rest(4)
        yield "Memory after one turn, MB", program.megabytes()
        before = program.cpu()
        program.rest(10)
        yield "Idle CPU, %", (program.cpu() - before) * 10
        yield "Key echo at rest, ms", program.echoes_for(5)


@case("litellm")
def loading(setting, scale):
    code = "import time; t = time.time(); import litellm; print(time.time() - t)"
    quiet = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}
    for _ in range(3):
        yield "litellm's import alone, s", float(subprocess.check_output([sys.executable, "-c", code], env=quiet))
    with setting.start() as program:
        program.takes_keys()
        program.enter("bench-hello")
        yield "Longest key echo until the first answer, ms", max(program.echoes_until(ANSWER, 50))


def streamed(program, prompt):
    before = program.cpu()
    program.enter(prompt)
    return program.echoes_until(END), program.cpu() - before


@case(*ROUTES, "vibe")
def stream(setting, scale):
    with greeted(setting.start()) as program:
        echoes, cpu = streamed(program, "bench-stream")
        yield "Key echo while Markdown streams, ms", echoes
        yield "CPU for that stream, s", cpu
        for number in range(100 * scale):
            program.rest(0.3 if setting.name == "vibe" else 0.05)
            program.enter(f"bench-turn {number}")
            program.shows(mark(number))
        program.rest(1)
        yield f"Key echo in that stream after {100 * scale:,} turns, ms", streamed(program, "bench-stream")[0]


@case(*ROUTES)
def children(setting, scale):
    for number in (10, 100):
        with greeted(setting.start()) as program:
            yield f"Key echo with {number} children streaming, ms", streamed(program, f"bench-children {number}")[0]
            started, ended = setting.model.times("child")[-number:], setting.model.times("children-again")[-1]
            if number == 100:
                yield "Time for 100 children to start, s", started[-1] - setting.model.times("children")[-1]
                yield "How far the slowest of 100 fell behind, s", ended - started[-1] - SECONDS
                yield "Memory with 100 children, MB", program.megabytes()


@case(*ROUTES)
def limited(setting, scale):
    number, at_once = 30, 5
    least = number * CALLS_A_CHILD * CALL_SECONDS / at_once
    for retry_after, word in ((True, "with"), (False, "without")):
        setting.model.limit(at_once=at_once, retry_after=retry_after)
        earlier = len(setting.model.times("worked"))
        with greeted(setting.start()) as program:
            program.enter(f"bench-limited {number}")
            program.shows(END)
        finished = len(setting.model.times("worked")) - earlier
        assert finished == number, f"only {finished} of {number} children finished"
        taken = setting.model.times("limited-again")[-1] - setting.model.times("limited")[-1]
        figure = f"{number} children, {at_once} calls at once, {word} Retry-After: time over the least possible, times"
        yield figure, taken / least


@case(*ROUTES)
def stop(setting, scale):
    with greeted(setting.start("--approval-policy", "high-risk")) as program:
        program.enter("bench-stop 1")
        program.shows("victim1")
        program.until(lambda: setting.model.times("victim-again") and pid_in(setting.project / "pid"))
        program.send("\x14")
        program.rest(1)
        pid, start = pid_in(setting.project / "pid"), time.monotonic()
        program.send("x")
        closed = setting.model.closed_at()
        while alive(pid):
            program.read(0.0005)
        yield (
            "From x until the connection is closed and the command dead, ms",
            1000 * (max(closed, time.monotonic()) - start),
        )


@case("direct")
def blocks(setting, scale):
    for word, size, unit in (("code", 3000 * scale, "line code block"), ("table", 500 * scale, "row table")):
        with greeted(setting.start()) as program:
            echoes, cpu = streamed(program, f"bench-{word} {size}")
            third = len(echoes) // 3
            yield f"Key echo in the first third of a {size:,}-{unit}, ms", echoes[:third]
            yield f"Key echo in the last third of a {size:,}-{unit}, ms", echoes[-third:]
            yield f"CPU for a {size:,}-{unit}, s", cpu


def saved(setting, name, messages):
    log = ConversationLog(Home.at(setting.home), name, setting.project)
    log.add(FactsChanged(LEAD, {"title": f"Title{name}"}))
    for number in range(messages // 2):
        log.add(MessageAdded(LEAD, user_message(f"Question {number}: what does the parser do?")))
        reply = {"role": "assistant", "id": new_id(), "content": f"{markdown(600)}Reply{number}ended"}
        log.add(MessageAdded(LEAD, reply))
        log.add(Spent(LEAD, MODEL, 0.001, 1000, 200))
    log.flush()
    summary_of(str(log.folder))
    log.close()


@case("direct")
def long(setting, scale):
    size = 5000 * scale
    saved(setting, "long", size)
    last = f"Reply{size // 2 - 1}ended"
    with greeted(setting.start()) as program:
        program.enter("/resume long")
        program.shows("Titlelong")
        program.rest(0.5)
        start = time.perf_counter()
        program.send("\r")
        yield f"Opening a {size:,}-message conversation from /resume, s", program.shows(last) - start
    with setting.start("--conversation", "long") as program:
        yield f"Launch until a {size:,}-message conversation shows, s", program.shows(last) - program.started
        program.rest(2)
        waits = []
        for columns in (100, 120, 90, 120):
            start = time.perf_counter()
            program.resize(columns, 40)
            waits.append(program.shows(last) - start)
            program.rest(0.5)
        yield f"Resizing {size:,} messages, the slowest of four, ms", 1000 * max(waits)
        yield f"Key echo at rest in {size:,} messages, ms", program.echoes_for(5)
        yield f"Memory with {size:,} messages, MB", program.megabytes()


@case("direct")
def resume(setting, scale):
    size = 2000 * scale
    for number in range(size):
        saved(setting, f"c{number}", 4)
    with greeted(setting.start()) as program:
        program.enter("/resume")
        start = time.perf_counter()
        yield f"/resume lists {size:,} conversations, ms", 1000 * (program.shows(f"Titlec{size - 1}") - start)


def repository(folder, size):
    for number in range(size):
        (inner := folder / f"package{number // 1000}" / f"part{number // 50 % 20}").mkdir(parents=True, exist_ok=True)
        (inner / f"module_{number}.py").write_text(f"VALUE = {number}\n" * 20)
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True, env={"PATH": os.environ["PATH"]})


def committed_repository(folder, size):
    """Returns a function that runs a command there."""
    repository(folder, size)
    git = functools.partial(
        subprocess.run, cwd=folder, check=True, capture_output=True, env={"PATH": os.environ["PATH"]}
    )
    git(["git", "add", "."])
    git(["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid", "-c", "gc.auto=0", "commit", "-m", "all"])
    time.sleep(2)  # git reads a file again while it is as new as the index.
    git(["git", "status"])
    return git


def cpu_ms(work):
    """The processor time of this process and of the programs that `work` runs."""

    def used():
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    before = used()
    work()
    return 1000 * (used() - before)


@case("direct")
def checkpoint(setting, scale):
    project, rounds = setting.project, 9
    git = committed_repository(project, 30_000)
    status = statistics.median(cpu_ms(lambda: git(["git", "status"])) for _ in range(rounds))
    workspace, numbers = Workspace(project, Home.at(setting.home), conversation="bench"), itertools.count()

    async def commands(at_once):
        """All that surrounds commands which each change one file and make another."""
        calls = [workspace.recorder.begin(LEAD, Intent(Risk.COMMAND, changes_anything=True)) for _ in range(at_once)]
        await workspace.recorder.settled()
        for call in calls:
            visit = workspace.sandbox.enter(project)
            number = next(numbers)
            (project / "package0" / "part0" / "module_0.py").write_text(str(number))
            (project / "package1" / f"new_{number}.py").write_text("")
            workspace.sandbox.leave(visit)
            workspace.recorder.end(call)
        await workspace.recorder.settled()

    with asyncio.Runner() as runner:
        start = time.perf_counter()
        runner.run(commands(1))
        yield "The first checkpoint of 30,000 files, s", time.perf_counter() - start
        time.sleep(2)
        alone = statistics.median(cpu_ms(lambda: runner.run(commands(1))) for _ in range(rounds))
        together = statistics.median(cpu_ms(lambda: runner.run(commands(10))) for _ in range(3)) / 10
        runner.run(workspace.close())
    yield "CPU of `git status` there, ms", status
    yield "Checkpoints and sandbox for a later command: CPU over that, times", alone / status
    yield "The same for each of ten commands at once, times", together / status


@case("direct")
def mention(setting, scale):
    repository(setting.project, 100_000)
    with greeted(setting.start()) as program:
        start = time.perf_counter()
        program.send("@")
        yield "The first @ in 100,000 files, ms", 1000 * (program.shows("package0/") - start)
        waits = []
        for query in ("module_", "mdl777", "p42/prt", "zzz"):
            program.send(f"\x15@{query}")
            program.rest(0.5)
            waits += program.echoes_for(0.3)
        yield "Key echo while @ searches 100,000 files, ms", waits
