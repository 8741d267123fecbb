"""Attaching, waiting and listing. The case `launch` shows what the fork costs."""

import json
import os
import subprocess
import time
from contextlib import contextmanager

import psutil

from bench.cases import case, greeted, saved
from bench.model import END
from support.terminal import BANDSTAND

AWAY = "While you were away"


def command(setting, *arguments):
    environment = os.environ | {"BANDSTAND_HOME": str(setting.home), "PYTHONDONTWRITEBYTECODE": ""}
    return subprocess.check_output([os.environ.get("BANDSTAND", BANDSTAND), *arguments], env=environment)


@contextmanager
def detached(setting, program):
    """Detach, and give the process that goes on. It is stopped afterwards."""
    try:
        program.enter("/detach")
        program.exit_status()
        program.process.wait()
        yield psutil.Process(json.loads(command(setting, "ps", "--json"))[0]["pid"])
    finally:
        command(setting, "stop", "--all")
        os.close(program.master)
        os.close(program.slave)


@case("direct")
def attach(setting, scale):
    program = greeted(setting.start())
    program.enter("bench-children 100")
    program.until(lambda: len(setting.model.times("child")) >= 100)
    with detached(setting, program), setting.start("attach") as attached:
        yield "Attaching to 100 live children, s", attached.shows(AWAY) - attached.started
        yield "Key echo attached to 100 children, ms", attached.echoes_until(END)
        yield "Key echo attached, at rest, ms", attached.echoes_for(5)
        attached.enter("bench-stream")
        yield "Key echo attached, while Markdown streams, ms", attached.echoes_for(6)


@case("direct")
def waiting(setting, scale):
    """A long conversation waits for an approval."""
    size = 5000 * scale
    saved(setting, "long", size)
    for number in range(2000 * scale):
        saved(setting, f"c{number}", 2)
    program = setting.start("--conversation", "long")
    program.shows(f"Reply{size // 2 - 1}ended")
    program.enter("bench-stop 1")
    program.shows("sleep 600")
    with detached(setting, program) as process:
        time.sleep(3)
        before, woken = sum(process.cpu_times()[:2]), wakings(process)
        time.sleep(10)
        yield "CPU of a detached process that waits, %", (sum(process.cpu_times()[:2]) - before) * 10
        yield "Its wakings in 10 seconds", wakings(process) - woken
        for _ in range(5):
            start = time.perf_counter()
            command(setting, "ps")
            yield f"ps beside {2000 * scale:,} saved conversations, ms", 1000 * (time.perf_counter() - start)
        with setting.start("attach") as attached:
            yield f"Attaching to {size:,} messages, s", attached.shows(AWAY) - attached.started


def wakings(process):
    return sum(psutil.Process(thread.id).num_ctx_switches().voluntary for thread in process.threads())
