"""What a goal's work has changed, and whether it is getting anywhere."""

import re
import shlex
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from bandstand.runtime.base.text import one_line, plain_output
from bandstand.runtime.team.agent import Agent

# These differ between two runs of a check that found the same.
_NOISE = re.compile(
    r"""
      \d+(\.\d+)?\ ?([nµum]?s|sec(ond)?s?|m(in)?)\b  # a duration
    | \d+(:\d\d)+(\.\d+)? | \d+\.\d{2,}              # a time of day, or a duration with no unit
    | \b(0x)?[0-9a-f]{8,}\b | \d{5,}                 # an address, a hash, a seed or a process id
    | /(tmp|var/folders)/\S+                         # a temporary path
    """,
    re.VERBOSE,
)
# A runner's count of results, such as "3 failed, 12 passed" or "Found 2 errors".
_VERDICT = re.compile(r"\b\d+ (failed|failing|failures?|errors?|passed|passing)\b|^(FAILED|FAIL|OK)\b", re.IGNORECASE)
_VERDICT_WITHIN_LINES = 12

_TEST_FOLDERS = {"test", "tests", "__tests__", "spec", "specs", "testdata", "__snapshots__", "e2e"}
_TEST_FILES = ("test_*", "tests.*", "*_test.*", "*_tests.*", "*.test.*", "*_spec.*", "*.spec.*", "*Test.*", "*Tests.*")
# These say what the usual runners run, or what they let pass.
_RUNNER_FILES = (
    *("Makefile", "makefile", "GNUmakefile", "*.mk", "[Jj]ustfile", "Taskfile.y*ml", "Rakefile", "CMakeLists.txt"),
    *("conftest.py", "pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini", "noxfile.py", "sitecustomize.py"),
    *("mypy.ini", "ruff.toml", ".ruff.toml", ".flake8", ".coveragerc", ".pre-commit-config.yaml"),
    *("package.json", "tsconfig*.json", "jest.config.*", "vite*.config.*", ".mocharc*", "eslint.config.*"),
    *(".eslintrc*", "playwright.config.*", "Cargo.toml", ".golangci.*", "pom.xml", "build.gradle*", ".rspec"),
)


class Progress:
    """Counts the cycles in a row that brought nothing new.

    A cycle is progress if it leaves the files, or the check's output, as they have not been before. So work that
    a silent check cannot see yet counts, and going back and forth between two attempts does not. New words from the
    user also give the lead a fresh start.
    """

    def __init__(self, lead: Agent, since: float) -> None:
        self._lead, self._since = lead, since
        self._work_seen = {self._work()}
        self._told_seen: set[int] = set()
        self.idle_cycles = 0
        self._last_cycle_changed_files = True

    def is_at_a_standstill(self) -> bool:
        """Whether neither the last cycle nor this one has left the files as they have not been before."""
        return not self._last_cycle_changed_files and self._work() in self._work_seen

    def note_cycle(self, output: str) -> None:
        messages = sum(message.get("source") == "user" for message in self._lead.history.by_id.values())
        work, told = self._work(), hash((_NOISE.sub("", output), messages))
        self._last_cycle_changed_files = work not in self._work_seen
        # The first output has nothing to differ from.
        is_new = self._last_cycle_changed_files or (self._told_seen and told not in self._told_seen)
        self.idle_cycles = 0 if is_new else self.idle_cycles + 1
        self._work_seen.add(work)
        self._told_seen.add(told)

    def _work(self) -> int:
        """Stands for the files, private copies included."""
        lead = self._lead
        copies = [each.facts.copy for each in lead.subtree() if each.parent]
        tips = frozenset(copy["tip"] for copy in copies if copy and copy["files"])
        return hash((frozenset(changed_since(lead, self._since).items()), tips))


def changed_since(lead: Agent, since: float) -> dict[str, str]:
    """The files of the lead's workspace that differ from what they were then, each with its version."""
    first: dict[str, str] = {}
    last: dict[str, str] = {}
    for change in lead.writes_in.changes.recorded:
        if change.at >= since:
            for path, (before, after) in change.files.items():
                first.setdefault(path, before)
                last[path] = after
    return {path: version for path, version in sorted(last.items()) if version != first[path]}


def verdict_in(output: str) -> str:
    """The line of a check's output that says the most: its count of results, or else its last."""
    lines = [line.strip("=-_* \t") for line in plain_output(output).splitlines()]
    if timed_out := next((line for line in lines if line.startswith("[timed out")), ""):
        return timed_out.strip("[").partition(" and ")[0]
    # Bandstand's own notes, such as the exit code, are in brackets.
    own_words = [line for line in lines if line and not (line.startswith("[") and line.endswith("]"))]
    latest = (own_words or [line.strip("[]") for line in lines[:1]])[::-1][:_VERDICT_WITHIN_LINES]
    return one_line(next(filter(_VERDICT.search, latest), latest[0] if latest else ""), 120)


def is_test(path: str) -> bool:
    *folders, name = path.split("/")
    return bool(_TEST_FOLDERS.intersection(folders)) or _matches(name, _TEST_FILES)


def belongs_to_check(path: str, check: str) -> bool:
    """Whether the check names this file, or is likely to take its orders from it."""
    name = PurePosixPath(path).name
    # The command may have changed folder first, so a word names any file whose name it ends with.
    return bool(check) and (_matches(name, _RUNNER_FILES) or name in _file_names_in(check))


def _file_names_in(command: str) -> set[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        words = command.split()
    # A word may be a whole command for `sh -c`, a flag with its value, or a test's file and name.
    return {PurePosixPath(part).name for word in words for part in (word, *re.split(r"\s|=|::", word))}


def _matches(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
