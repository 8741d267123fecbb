"""What a private copy costs, in a repository of 30,000 files with 500 MB of ignored dependencies."""

import asyncio
import os
import shutil
import statistics
import time
from contextlib import chdir
from unittest import mock

from bandstand.runtime import Options
from bandstand.runtime.api.commands.review import Merge
from bandstand.runtime.base.disk import size_of
from bench.cases import case, committed_repository
from bench.model import END
from support.copies import Crew
from support.driving import Driven
from support.script import WAIT, call, sh
from support.server import ScriptedServer

ROUNDS = 5


@case("direct")
def copies(setting, scale):
    project = setting.project
    (project / ".gitignore").write_text("node_modules/\n")
    for number in range(5000):
        (package := project / "node_modules" / f"package{number // 20}").mkdir(parents=True, exist_ok=True)
        (package / f"{number}.js").write_bytes(os.urandom(100_000))
    git = committed_repository(project, 30_000)

    def add_worktree():
        os.sync()
        start = time.perf_counter()
        git(["git", "worktree", "add", "--detach", str(setting.root / "worktree")])
        seconds = time.perf_counter() - start
        size = size_of(setting.root / "worktree")
        git(["git", "worktree", "remove", str(setting.root / "worktree")])
        return seconds, size

    with setting.start("--approval-policy", "high-risk") as program:
        program.takes_keys()
        program.enter("bench-review")
        yield "Key echo while a copy of 30,000 files is made, ms", program.echoes_until(END)

    server = ScriptedServer()
    environment = {"BANDSTAND_HOME": str(setting.home), "HOME": str(setting.root), "OPENAI_API_KEY": "none"}
    firsts, rounds = [], []
    try:
        with mock.patch.dict(os.environ, environment), chdir(project):
            for number in range(ROUNDS):
                shutil.rmtree(setting.home / "checkpoints")
                (worktree, ready, _, _), later = asyncio.run(_two_rounds(server, project, add_worktree, 2 * number))
                firsts.append(ready / worktree)
                rounds.append(later)
    finally:
        server.close()
    worktree, ready, extra, merge = (statistics.median(column) for column in zip(*rounds, strict=True))
    yield "`git worktree add` of 30,000 files, s", worktree
    yield "From asking for a child until its copy is ready: over that, times", ready / worktree
    yield "The same in a project that has no checkpoint yet, times", statistics.median(firsts)
    yield "A copy's disk beyond a worktree's, with 500 MB ignored, MB", extra / 1e6
    yield "Merging 10 files, ms", 1000 * merge


async def _two_rounds(server, project, add_worktree, first):
    crew, rounds = Crew(None, server, project), []
    async with Driven(Options(api_base=server.url, approval_policy="high-risk"), attended=True) as crew.chat:
        for number in (first, first + 1):
            worktree, worktree_size = add_worktree()
            name, marks = f"child{number}", []

            def marking(reply, marks=marks):
                return lambda request: marks.append(time.perf_counter()) or reply

            edits = sh(f"for file in package0/part0/module_[1-9].py; do echo 'ROUND = {number}' >> $file; done")
            crew.queue(name, call("write_file", path=f"{name}.py", content=""), marking(edits))
            os.sync()
            await crew.lead(marking(call("spawn_subagent", task=name, name=name, isolation="worktree")), WAIT)
            assert crew.record(name)["files"] == 10
            extra = size_of(crew.agent(name).copy.folder) - worktree_size
            (project / "package1" / f"users_{number}.py").write_text("")
            start = time.perf_counter()
            assert (await crew.do(Merge(name))).result == "merged"
            rounds.append((worktree, marks[1] - marks[0], extra, time.perf_counter() - start))
            await crew.chat.engine.copies.steps.settled()
    return rounds
