"""What code may do in each REPL, and what the model is told."""

import os
import sqlite3
import time

import pydantic
import pytest

from bandstand.runtime import ConfigOverride, invoke, scope
from bandstand.runtime.base.secrets import remember_secret
from bandstand.runtime.exceptions import SandboxError
from bandstand.runtime.hooks import Hook, ReturnType
from bandstand.runtime.hooks.effects import AddVariables, DropVariables
from bandstand.runtime.repl import PythonREPL, SandboxREPL
from support.server import Reply, by_task

both = pytest.mark.parametrize("kind", [PythonREPL, SandboxREPL])


@both
@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("for n in range(9):\n    if n == 3:\n        return n, 'é'", (3, "é")),
        ("try:\n    return[1]\nexcept:\n    return 2", [1]),
        ("def f():\n    global n\n    n += 1\n    return 0\nn: int = 1\nf()\nreturn n", 2),
        ("try:\n    raise ValueError('a')\nexcept ValueError as error:\n    return str(error)", "a"),
        ("class A:\n    def f(self): return k\nk = 2\nreturn [A().f() * n for n in range(k)]", [0, 2]),
        ("import jaz\nfrom jaz.hooks import ReturnType\nreturn", None),
    ],
)
def test_a_top_level_return_ends_the_run(play, kind, code, value):
    assert play(code, repl=kind()) == value


@both
def test_only_a_top_level_raise_ends_the_run(play, server, kind):
    replies = (
        "def f():\n    raise KeyError('inner')\nprint('before')\nf()",
        "raise ValueError(nope)",
        "assert 0",
        "x = (",
    )
    with pytest.raises(ValueError, match="cannot be done"):
        play(*replies, "if True:\n    raise ValueError('cannot be done')", repl=kind())
    said = [each.last for each in server.requests[1:]]
    assert said[0] == "before\nKeyError: 'inner'\n  at line 4: f()\n  at line 2: raise KeyError('inner')"
    assert "NameError" in said[1] and "AssertionError" in said[2] and "SyntaxError" in said[3]


@both
def test_output_is_cut_to_size_and_holds_no_key(told, kind):
    remember_secret(key := "sk-printed-by-the-code")
    said = told(f"print('first', '{key}')\nfor n in range(3000):\n    print('x' * 999)\n6 * 7", repl=kind())
    assert said.startswith("first [key hidden]") and said.endswith("42") and len(said) < 21_000


@both
@pytest.mark.parametrize(
    "code",
    [
        "while True:\n    try:\n        while True: pass\n    except BaseException:\n        pass",
        "while True:\n    try:\n        while True: pass\n    finally:\n        continue",
        "async def spin():\n    while True: pass\nawait spin()",
        "import time\ntime.sleep(600)",
        "import asyncio\nawait asyncio.sleep(600)",
    ],
)
def test_a_timeout_ends_any_loop_and_the_run_goes_on(play, server, kind, code):
    repl = kind(0.3, ["time", "asyncio"]) if kind is PythonREPL else kind(0.3)
    assert play("kept = 1", f"print('begun')\n{code}", "return kept", repl=repl) == 1
    assert server.requests[-1].last.startswith("begun\nREPLTimeoutError")


@both
def test_a_childs_time_is_not_its_parents(server, kind):
    call = f"{'await ' * (kind is SandboxREPL)}jaz.invoke(ReturnType(list[int] | None), task='inner', n=n)"
    server.respond = by_task(outer=[f"return {call}"], inner=[Reply("return 'wrong'", size=2, pace=0.08), "return [n]"])
    with ConfigOverride(repl=kind(0.4)):
        assert invoke("outer", n=3) == [3]
    assert len(server.requests) == 3


@both
def test_hooks_bind_and_unbind_names_for_one_turn(play, server, kind):
    class Swapping(Hook):
        def on_repl_exec_enter(self, event):
            if event.iteration < 2:
                return [AddVariables({"a": "lent", "extra": event.iteration}), DropVariables(["a", "b"])]
            return None

    replies = "print(a, extra)", "print(b)", "print(extra)", "return a, b"
    assert play(*replies, hooks=[Swapping()], repl=kind(), a=1, b=2) == (1, 2)
    assert [each.last[:9] for each in server.requests[1:]] == ["lent 0", "NameError", "NameError"]


def test_a_timeout_reaches_into_the_callers_own_function(told):
    def stubborn():
        for _ in range(2):
            try:
                time.sleep(600)
            except BaseException:
                continue

    assert "REPLTimeoutError" in told("stubborn()", stubborn=stubborn, repl=PythonREPL(0.3))


def test_imports_are_refused_unless_listed(told, play):
    assert "ImportError: Importing os is not allowed" in told("import os")
    repl = PythonREPL(allowed_imports=["datetime", "math", "xml", "os.path"])
    assert "ImportError" in told("__import__('subprocess')", repl=repl)
    code = "import xml.dom, datetime\nfrom os import path\nfrom math import *\n"
    assert play(f"{code}return floor(datetime.datetime.strptime('2001', '%Y').year)", repl=repl) == 2001


def test_files_are_refused_unless_listed(told, play, project, write):
    write(project / "in/a.txt", "text")
    write(project / "in-secret.txt", "secret")
    (project / "in/link").symlink_to(project / "in-secret.txt")
    (project / "out").mkdir()
    repl = PythonREPL(allowed_read_paths=["in"], allowed_write_paths=project / "out")
    assert "PermissionError" in told("open('in/a.txt')")
    for arguments in ("'in/link'", "'in/../in-secret.txt'", "'in/a.txt', 'r+'", "'in/a.txt', mode='a'", "0"):
        assert "PermissionError" in told(f"open({arguments})", repl=repl)
    play("with open('in/a.txt') as a, open('out/b.txt', 'w') as b:\n    print(a.read(), file=b)\nreturn", repl=repl)
    assert (project / "out/b.txt").read_text() == "text\n"


@pytest.mark.parametrize("code", ["raise SystemExit(1)", "input()", "exit()", "yield 1", "next(iter([]))", "\0"])
def test_code_cannot_end_or_hang_the_process(told, code):
    assert "Error" in (said := told(code)) or "StopIteration" in said


@pytest.mark.parametrize(
    "code",
    [
        "open('a.txt').read()",
        "open('b.txt', 'w')",
        "import pathlib\npathlib.Path('a.txt').read_text()",
        "import os\nos.listdir('.')",
        "import os\nos.getenv('HOME')",
        "import subprocess",
        "import socket",
        "rows._source",
        "rows.frame",
    ],
)
def test_the_sandbox_reaches_nothing_that_it_was_not_given(told, project, write, code):
    class Rows:
        _source, frame = "private", os

    write(project / "a.txt", "private")
    said = told(code, repl=SandboxREPL(), rows=Rows())
    assert "Error" in said and "private" not in said and os.listdir(project) == ["a.txt"]


def test_the_sandbox_copies_data_and_calls_functions_and_objects_outside(server):
    class Person(pydantic.BaseModel):
        name: str

    class Upper:
        def __call__(self, text):
            return text.upper()

    async def double(n):
        return n * 2

    def fail():
        raise sqlite3.OperationalError("locked")

    database, rows = sqlite3.connect(":memory:"), [1]
    server.respond = by_task(
        outer=[
            "rows.append(2)\ncursor = db.execute('select 20')\ntry: fail()\nexcept Exception as e: why = str(e)",
            "n = cursor.fetchone()[0] + db.total_changes + sum(await asyncio.gather(*[double(n) for n in rows]))\n"
            "return Person(name=await invoke(task='inner', text=f'{why} {n}', double=double, db=db, upper=upper))",
        ],
        inner=["db.execute('create table t (n)')\nreturn upper(text) + await double('!')"],
    )
    with ConfigOverride(repl=SandboxREPL()), scope(fail=fail):
        result = invoke(ReturnType(Person), "outer", db=database, rows=rows, double=double, upper=Upper())
    assert (result, rows) == (Person(name="OPERATIONALERROR: LOCKED 26!!"), [1])
    assert database.execute("select * from t").fetchall() == []
    database.close()


@pytest.mark.parametrize("code", ["tool(1)", "x = tool(1)\nx.split()", "print(len(tool(1)))", "return tool(1)"])
def test_a_forgotten_await_is_a_clear_error_and_the_call_does_not_run(told, code):
    called = []

    async def tool(n):
        called.append(n)

    assert "MissingAwaitError: tool was called without `await`" in told(code, repl=SandboxREPL(), tool=tool)
    assert not called


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("rows = []\nwhile True: rows.append('x' * 9999 + str(len(rows)))", "more than 20 MB"),
        ("while True:\n    try: one()\n    except Exception: pass", "after 50 calls"),
    ],
)
def test_past_a_limit_the_variables_go_back(play, server, code, words):
    repl = SandboxREPL(max_memory_mb=20, max_calls=50)
    assert play(f"n = 2\n{code}", "return n + one()", repl=repl, n=1, one=lambda: 1) == 2
    assert words in server.requests[-1].last


@pytest.mark.parametrize(
    "code", ["a = []\nfor _ in range(60): a = [a, a]\nreturn a", "f(['x' * 10**5] * 10**4)", "return g"]
)
def test_what_cannot_leave_the_sandbox_goes_back_to_the_model(told, code):
    assert "leave the sandbox" in told(f"def g(): pass\n{code}", repl=SandboxREPL(max_memory_mb=5), f=len)


def test_the_sandbox_allows_more_than_a_thousand_calls(play):
    async def one():
        return 1

    assert play("return sum([await one() for _ in range(1100)])", repl=SandboxREPL(), one=one) == 1100


def test_an_input_that_cannot_enter_the_sandbox_fails_before_any_call(play, server):
    (circle := []).append(circle)
    for value in (circle, os):
        with pytest.raises(SandboxError, match="input thing"):
            play(repl=SandboxREPL(), thing=value)
    assert not server.requests
