"""`invoke`: inputs, nesting, settings, and the threads that it runs on."""

import asyncio
import dataclasses
import enum
import signal
import sqlite3
import subprocess
import sys
import threading
import typing
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest

from bandstand.runtime import ConfigOverride, ainvoke, invoke, scope
from bandstand.runtime import configure as configure_library
from bandstand.runtime.exceptions import (
    BudgetPoolExhaustedError,
    NoModelError,
    RecursionLimitError,
    ReturnTypeError,
)
from bandstand.runtime.hooks import BudgetPool, Hook, PrintLogger, RecursionLimit, ReturnType, ValidateReturn
from bandstand.runtime.llm import DirectLLM, LiteLLM
from bandstand.runtime.repl import PythonREPL
from support.driving import until
from support.server import Reply, by_task

ASYNCIO = PythonREPL(allowed_imports=["asyncio", "concurrent.futures"])


def test_importing_the_library_loads_neither_textual_nor_litellm():
    code = (
        "import sys, bandstand.runtime as r, bandstand.runtime.hooks as h, bandstand.runtime.llm\n"
        "[getattr(package, name) for package in (r, h, r.repl) for name in package.__all__]\n"
        "print({'textual', 'litellm', 'pydantic_monty', 'opentelemetry'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"


def test_inputs_are_the_callers_own_objects_and_state_lasts(play, server):
    rows = [3, 1]
    assert play("rows.append(2)\nbest = max(rows)\nprint(best)", "return rows, best", rows=rows)[0] is rows
    assert (rows, server.requests[1].last) == ([3, 1, 2], "3")
    assert "tools" not in server.requests[0].body


def test_the_prompt_describes_inputs_within_bounds(play, server):
    class Shop:
        """The till."""

        def price(self, item: str) -> float:
            """What one costs."""

        @property
        def takings(self):
            raise AssertionError("a property ran")

        def _private(self): ...

    class Awkward:
        def __dir__(self):
            raise OSError

    async def fetch(url, retries=3):
        """Get a page."""

    task = "word " * 5000
    inputs = {"shop": Shop(), "odd": Awkward(), "text": "x" * 10**7, "rows": [{"n": n} for n in range(10**5)]}
    play("return 1", task=task, fetch=fetch, **inputs)
    prompt = server.requests[0].task
    assert task in prompt and len(prompt) < len(task) + 12_000
    for part in ("`shop.price(item: str) -> float`: What one costs.", "The till.", "Attributes: takings", "`odd`"):
        assert part in prompt
    for part in ("`async fetch(url, retries=3)`: Get a page.", "10,000,000 characters", "(list, 100,000 items)"):
        assert part in prompt
    assert "_private" not in prompt and " at 0x" not in prompt


@pytest.mark.parametrize("reply", ["```python\nreturn 1\n```", "\n```\nreturn 1```\n", "  x = 1\n  return x"])
def test_a_fence_or_an_indent_around_the_reply_is_removed(play, reply):
    assert play(reply) == 1


def test_an_empty_or_cut_reply_does_not_run(play, server):
    done = []
    assert play(" ", Reply("done.append(1)", finish="length"), "x = 1", "return done", done=done) == []
    assert "no code" in server.requests[1].last and "cut off" in server.requests[2].last
    assert "printed nothing" in server.requests[3].last


def test_code_hooks_and_nested_runs_share_the_calling_thread(server):
    class Counting(Hook):
        def on_repl_exec_exit(self, event):
            database.execute("insert into t values (0)")

    server.respond = by_task(
        outer=["with db:\n    return jaz.invoke(task='inner', db=db)"],
        inner=["db.execute('insert into t values (7)')\nreturn db.execute('select max(n) from t').fetchone()[0]"],
    )
    database = sqlite3.connect(":memory:")
    database.execute("create table t (n)")
    with Counting():
        assert invoke(task="outer", db=database) == 7
    database.rollback()  # The `return` inside `with db` committed.
    assert database.execute("select n from t").fetchall() == [(7,), (0,)]
    database.close()


def test_threads_run_together_and_their_output_never_mixes(server, capsys):
    together = threading.Barrier(4, timeout=20)

    def shout(name):
        together.wait()
        print(name.upper(), file=sys.stderr)

    def work(name):
        print("outside")
        return invoke(task="go", name=name, shout=shout)

    server.respond = by_task(
        go=["for _ in range(3):\n    print(name)\n    shout(name)", lambda r: f"return {r.last!r}"]
    )
    before = sys.stdout
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, "abcd")) == ["\n".join([name, name.upper()] * 3) for name in "abcd"]
    assert sys.stdout is before and capsys.readouterr().out.count("outside") == 4


def test_a_childs_output_and_its_loggers_are_not_the_parents(server, capsys):
    server.respond = by_task(
        outer=["print('a')\ninvoke('inner')\nprint('b')", "return 1"], inner=["print('c')", "return"]
    )
    with PrintLogger():
        invoke("outer")
    assert server.requests[-1].last == "a\nb"
    assert capsys.readouterr().out


async def test_a_plain_invoke_works_under_a_running_loop(play):
    assert play("return ident()", ident=threading.get_ident) == threading.get_ident()


async def test_ainvoke_awaits_async_tools_on_the_callers_loop(server):
    loops, arrived = set(), asyncio.Barrier(2)

    async def double(n):
        loops.add(asyncio.get_running_loop())
        await arrived.wait()
        return n * 2

    server.respond = by_task(
        outer=["import asyncio\nreturn await asyncio.gather(double(1), ainvoke(task='inner', double=double))"],
        inner=["return [await double(await one()) for _ in 'a']"],
    )
    with ConfigOverride(repl=ASYNCIO), scope(one=lambda: asyncio.sleep(0, 5)):
        assert await ainvoke(task="outer", double=double) == [2, [10]]
    assert loops == {asyncio.get_running_loop()}


async def test_cancelling_ainvoke_ends_endless_code_at_every_depth(server):
    threads = []
    server.respond = by_task(
        outer=["note()\nwhile True:\n    try: invoke('inner')\n    except BaseException: pass"],
        inner=["note()\nwhile True: pass"],
    )
    with scope(note=lambda: threads.append(threading.current_thread())):
        task = asyncio.create_task(ainvoke("outer"))
    await until(lambda: len(threads) == 2)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await until(lambda: not any(thread.is_alive() for thread in threads))
    assert len(server.requests) == 2


def test_ctrl_c_passes_through_bare_excepts_and_every_run_exits(server):
    class Exits(Hook):
        def on_invoke_exit(self, event):
            exits.append((event.depth, type(event.outcome).__name__))

    swallowing = "while True:\n    try: {}\n    except: pass"
    server.respond = by_task(outer=[swallowing.format("invoke('inner')")], inner=[swallowing.format("press()")])
    exits, before = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), Exits(), scope(press=lambda: signal.raise_signal(signal.SIGINT)):
            invoke("outer")
    finally:
        signal.signal(signal.SIGINT, before)
    assert exits == [(2, "Aborted"), (1, "Aborted")]


@pytest.mark.parametrize(
    "fan_out",
    [
        "from concurrent.futures import ThreadPoolExecutor as Pool\nreturn list(Pool(2).map(invoke, ['inner'] * 2))",
        "import asyncio\nasync def both():\n    return await asyncio.gather(ainvoke('inner'), ainvoke('inner'))\n"
        "return asyncio.run(both())",
    ],
    ids=["threads", "a loop"],
)
def test_runs_that_code_starts_elsewhere_stay_under_the_budget_and_scope(server, fan_out):
    server.respond = by_task(outer=[fan_out], inner=["return shared"])
    with ConfigOverride(repl=ASYNCIO), scope(shared=4), BudgetPool(calls_budget=9) as pool:
        assert invoke("outer") == [4, 4]
    assert pool.calls == 3


def test_a_childs_failure_is_an_exception_in_its_parent(server):
    server.respond = by_task(
        outer=["from jaz import invoke\ntry:\n    invoke('inner')\nexcept KeyError as error:\n    return error.args"],
        inner=["raise KeyError('no such row')"],
    )
    assert invoke("outer") == ("no such row",)


def test_a_spent_budget_ends_the_whole_tree(server):
    server.respond = by_task(outer=["invoke('inner')"], inner=["x = 1"])
    with pytest.raises(BudgetPoolExhaustedError), BudgetPool(calls_budget=3):
        invoke("outer")
    assert len(server.requests) == 3


def test_scope_reaches_nested_runs_and_an_input_beats_it(server):
    server.respond = by_task(
        outer=["return a, b, invoke('inner')"], inner=["return a, b, 'own' in dir()"], after=["return dir()"]
    )
    with scope(a=1, b=1), scope(b=2):
        assert invoke("outer", a=9, own=0) == (9, 2, (1, 2, False))
    assert "a" not in invoke("after")


def test_recursion_limit_withholds_invoke_and_refuses_a_way_round(server):
    def sideways():
        return invoke("deep")

    server.respond = by_task(
        deep=["return invoke('deep')", "return hasattr(jaz, 'invoke')"], round=["sideways()", "return 0"]
    )
    with RecursionLimit(max_depth=2):
        assert invoke("deep") is False
    assert ["invoke(" in each.system for each in server.requests] == [True, False, False]
    with RecursionLimit(max_depth=1):
        invoke("round", sideways=sideways)
    assert server.requests[-1].last.startswith("RecursionLimitError")


def test_endless_nesting_ends_before_the_stack_does(server):
    server.respond = by_task(deep=["try:\n    return invoke('deep')\nexcept Exception as error:\n    raise error"])
    with pytest.raises(RecursionLimitError):
        invoke("deep")


def test_the_nearest_setting_wins_and_a_positional_one_covers_one_run(server):
    def llm(name):
        return DirectLLM(model=f"openai/{name}", api_base=server.url)

    server.respond = by_task(outer=["return invoke('inner')"], inner=["return 1"])
    configure_library(llm=llm("global"))
    configure_library(repl=PythonREPL(exec_timeout=7))
    with ConfigOverride(llm=llm("block")):
        invoke(ConfigOverride(llm=llm("own")), "outer")
    invoke("inner")
    configure_library(llm=None)
    invoke("inner")
    assert [each.body["model"] for each in server.requests] == ["own", "block", "global", "scripted"]
    assert all("7 s" in each.system for each in server.requests)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: invoke(int, task="x"), TypeError, "ReturnType"),
        (lambda: invoke(ReturnType, task="x"), TypeError, "instance"),
        (lambda: ReturnType("int"), TypeError, "takes a type"),
        (lambda: configure_library(llm="openai/gpt-5"), TypeError, "LiteLLM"),
        (lambda: ConfigOverride(repl=PythonREPL), TypeError, "class PythonREPL itself"),
        (lambda: PythonREPL(exec_timeout=0), ValueError, "above 0"),
        (lambda: invoke(task="x"), NoModelError, "No model is set up"),
        (lambda: invoke(ConfigOverride(llm=LiteLLM()), task="x"), NoModelError, "given no model"),
    ],
)
def test_a_mistake_names_its_remedy(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()


class Colour(enum.Enum):
    RED = "red"


class Address(pydantic.BaseModel):
    city: str


class Person(pydantic.BaseModel):
    name: str
    home: Address


@dataclasses.dataclass
class Point:
    x: int


class Plain:
    def __eq__(self, other):
        return type(other) is Plain


ADA = Person(name="Ada", home=Address(city="London"))


@pytest.mark.parametrize(
    ("kind", "wrong", "right", "value"),
    [
        (int, "'5'", "5", 5),
        (int, "True", "1", 1),
        (float, "'1'", "1", 1),
        (None, "0", "None", None),
        (list, "(1,)", "[1]", [1]),
        (dict[str, list[int]], "{'a': ['1']}", "{'a': [1]}", {"a": [1]}),
        (int | None, "'x'", "None", None),
        (typing.Literal["yes", "no"], "'maybe'", "'no'", "no"),
        (Colour, "'red'", "Colour.RED", Colour.RED),
        (Point, "{'x': 1}", "Point(1)", Point(1)),
        (list[Plain], "[1]", "[Plain()]", [Plain()]),
        (Person, "{'name': 'Ada'}", "Person(name='Ada', home=Address(city='London'))", ADA),
        (list[Person], "[{'name': 1}]", "[{'name': 'Ada', 'home': {'city': 'London'}}]", [ADA]),
    ],
)
def test_return_type_is_announced_and_a_mismatch_goes_back(play, server, kind, wrong, right, value):
    hook = ReturnType(kind)
    assert play(f"print('seen')\nreturn {wrong}", f"return {right}", hooks=[hook]) == value
    first, second = server.requests
    assert f"type `{hook.name}`" in first.last and "test_invoke" not in hook.name
    assert second.messages[:2] == first.messages
    assert second.last.startswith("seen\n") and f"ReturnTypeError: Expected {hook.name}" in second.last


def test_max_failures_is_how_many_are_forgiven(play):
    assert play("return 'a'", "return 1", hooks=[ReturnType(int, max_failures=1)]) == 1
    with pytest.raises(ReturnTypeError, match="Expected int, but got str 'b'"):
        play("return 'a'", "return 'b'", hooks=[ReturnType(int, max_failures=1)])


def test_a_converted_value_still_passes_the_validator(play):
    def in_paris(address):
        assert address.city == "Paris"

    hooks = ReturnType(Address), ValidateReturn(in_paris)
    assert play("return {'city': 'Rome'}", "return {'city': 'Paris'}", hooks=hooks) == Address(city="Paris")


@pytest.mark.skipif(sys.version_info < (3, 14), reason="t-strings came with Python 3.14")
def test_a_t_string_binds_what_it_mentions(play, server):
    data, other = [3, 1, 2], {"k": object()}
    task = eval('t"Sort {data} and {data}, keep {other["k"]}, to {2.345:.1f}"', {"data": data, "other": other})
    assert play("return data, other_k", task=task) == (data, other["k"])
    assert "Sort `data` and `data`, keep `other_k`, to 2.3" in server.requests[0].task
    assert play("return data, data_2", task=task, data="mine") == ("mine", data)
