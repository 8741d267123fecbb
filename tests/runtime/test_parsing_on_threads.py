"""Agents parse Python on several threads at once: the files that they edit, and the code that they run."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bandstand.runtime.repl.compiling import compile_turn
from bandstand.runtime.repl.sandbox_values import type_from
from bandstand.runtime.tools.syntax import broken_by_change

SOURCE = "for n in range(3):\n    while n:\n        n -= len([n, (n, 1)])\n" * 5


@pytest.fixture
def restless_collector():
    """Collects often, and lets another thread run each time, as a finaliser that closes a file would."""

    def give_way(phase, info):
        time.sleep(0)

    thresholds = gc.get_threshold()
    gc.set_threshold(10, 1_000_000)
    gc.callbacks.append(give_way)
    yield
    gc.callbacks.remove(give_way)
    gc.set_threshold(*thresholds)


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda: broken_by_change("a.py", None, SOURCE), ""),
        (lambda: compile_turn(SOURCE, "<turn>").co_filename, "<turn>"),
        (lambda: type_from("dict[str, list[tuple[int, str]]]"), dict[str, list[tuple[int, str]]]),
    ],
    ids=["an edited file", "a turn's code", "a return type"],
)
def test_a_thread_that_is_interrupted_while_it_parses_gets_its_result(work, expected, restless_collector):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: work(), range(40))) == [expected] * 40
