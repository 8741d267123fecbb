"""The code that is sent to the sandbox: a prelude, and each turn with its endings marked."""

import ast
from itertools import accumulate

from bandstand.runtime.repl.base import top_level

HOST_CALL = "__host__"

# Monty would start a host call even if the code never awaits it. `__awaitable__` wraps each async function so that
# such a call does not start, and is counted in order to tell the model.
PRELUDE = f"""
import asyncio
__tokens__ = []
__builtin__ = {{"print": print, "type": type}}

def __token__(value):
    for function, token in __tokens__:
        if function is value:
            return token
    return value

def __awaitable__(token):
    def function(*args, **kwargs):
        unawaited = __turn__["unawaited"]
        unawaited[token] = unawaited.get(token, 0) + 1
        async def call():
            unawaited[token] -= 1
            return await {HOST_CALL}(token, args, {{key: __token__(value) for key, value in kwargs.items()}})
        return call()
    __tokens__.append((function, token))
    return function

def __returning__(value=None):
    __turn__["returned"] = True
    return value

def __raising__(error):
    __turn__["raised"] = error() if __builtin__["type"](error).__name__ == "type" else error
    return __turn__["raised"]

def __show__(value):
    if value is not None:
        __builtin__["print"](value)

class __Names__:
    pass
"""
BEGIN = '__turn__ = {"unawaited": {}, "returned": False, "raised": None}'
END = "__turn__, [name for name in locals()]"


def marked(source: str, tree: ast.Module) -> str:
    """Wrap the code's top-level returns, raises and last expression in the prelude's functions.

    It edits the text, not the tree, so that every line keeps its number.
    """
    data = source.encode()
    starts = [0, *accumulate(map(len, data.splitlines(keepends=True)))]
    edits: list[tuple[int, int, bytes]] = []

    def extent(node: ast.stmt | ast.expr) -> tuple[int, int]:
        assert node.end_lineno and node.end_col_offset is not None
        return starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset

    def wrap(node: ast.expr, function: str) -> None:
        start, end = extent(node)
        # A keyword may touch its operand, as in `return[1]`, and must not run into the function's name.
        gap = " " if data[start - 1 : start].isalpha() else ""
        edits.extend([(start, start, f"{gap}{function}((".encode()), (end, end, b"))")])

    for node in top_level(tree):
        match node:
            case ast.Return(value=None):
                edits.append((*extent(node), b"return __returning__()"))
            case ast.Return(value=ast.expr() as value):
                wrap(value, "__returning__")
            case ast.Raise(exc=ast.expr() as error):
                wrap(error, "__raising__")
            case ast.Import(names=[ast.alias(name="jaz")]) | ast.ImportFrom(module="jaz" | "jaz.hooks"):
                start, end = extent(node)  # What it would import is there already.
                edits.append((start, end, b"pass" + b"\n" * data.count(b"\n", start, end)))
    if tree.body and isinstance(last := tree.body[-1], ast.Expr):
        wrap(last.value, "__show__")
    for start, end, text in sorted(edits, reverse=True):
        data = data[:start] + text + data[end:]
    return data.decode()


def names_used(tree: ast.Module) -> tuple[set[str], set[str]]:
    """The names that code reads, and those that it binds."""
    read, bound = set(), set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                read.add(name)
            case ast.Name(id=name) | ast.arg(arg=name) | ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                bound.add(name)
            case ast.ClassDef(name=name) | ast.ExceptHandler(name=str(name)):
                bound.add(name)
            case ast.alias():
                bound.add(node.asname or node.name)
    return read, bound
