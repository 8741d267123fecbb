"""How long the review screen takes to open, and to move."""

import time

from bench.cases import case
from bench.model import END, mark

LINES = 5000


@case("direct")
def review(setting, scale):
    """A child replaces every line in its private copy. The time runs from Enter until the first line is drawn."""
    for files in (1, 50):
        each = LINES * scale // 2 // files
        for path in setting.project.glob("*.py"):
            path.unlink()
        for file in range(files):
            lines = (f"value_{at} = compute({at}, 'name')  # {mark(file * each + at)}\n" for at in range(each))
            (setting.project / f"module_{file:02}.py").write_text("".join(lines))
        with setting.start("--approval-policy", "high-risk") as program:
            program.takes_keys()
            program.enter("bench-review")
            program.shows(END)
            program.rest(1)
            program.send("\x15/diff rewriter")
            program.rest(0.3)
            at, started = len(program.raw), time.perf_counter()
            program.send("\r")
            shape = f"{LINES * scale:,}-line diff of {'one file' if files == 1 else f'{files} files'}"
            yield f"Opening a {shape}, ms", 1000 * (program.shows(mark(0), at) - started)
            program.rest(0.5)
            at, started = len(program.raw), time.perf_counter()
            program.send("G")
            yield f"Jumping to the end of a {shape}, ms", 1000 * (program.shows(mark(files * each - 1), at) - started)
