"""Turns a reply into a function over the REPL's variables, so that a top-level `return` is a real one.

A `return` made of an exception would be caught by a bare `except`, and would roll back a `with connection:`.
"""

import ast
import inspect
from types import CodeType
from typing import Any, TypeVar

from bandstand.runtime.base.syntax_trees import parse_python
from bandstand.runtime.repl.base import top_level

Node = TypeVar("Node", bound=ast.AST)

# The built-ins that compiled code calls.
CHECK = "__check__"
RAISING = "__raising__"
RETURNING = "__returning__"
SHOW = "__show__"
WAIT = "__wait__"
# A turn's variables are globals, so calls that would list its locals are replaced by these.
_WHOLE_NAMESPACE = {"locals": "globals()", "vars": "globals()", "dir": "sorted(globals())"}


def compile_turn(source: str, filename: str) -> CodeType:
    tree = parse_python(source, filename)
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr):
        tree.body[-1] = ast.copy_location(ast.Expr(_call(SHOW, last.value)), last)
    body = _Rewriter({id(node) for node in top_level(tree)}).visit(tree).body or [ast.Pass()]
    # A first compilation finds the names that the code binds. Declaring them global makes them outlast the turn.
    draft = _function_code(body, filename)
    if draft.co_flags & inspect.CO_GENERATOR:
        raise SyntaxError("'yield' outside function")
    names = [name for name in (*draft.co_varnames, *draft.co_cellvars) if name.isidentifier()]
    return _function_code([ast.Global(names), *body], filename) if names else draft


def _function_code(body: list[ast.stmt], filename: str) -> CodeType:
    module = parse_python("def turn(): pass")
    function: Any = module.body[0]
    function.body = body
    code = compile(ast.fix_missing_locations(module), filename, "exec", dont_inherit=True)
    return next(each for each in code.co_consts if isinstance(each, CodeType))


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _parsed(source: str, place: ast.AST) -> Any:
    statement = parse_python(source).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


class _Rewriter(ast.NodeTransformer):
    """Adapts a turn's code to run as a function's body, and adds the checks that let it be stopped.

    `top` holds the `id` of each node that is outside every function and class.
    """

    def __init__(self, top: set[int]) -> None:
        self._top = top

    def visit(self, node: ast.AST) -> Any:
        nested_await = isinstance(node, ast.Await) and any(isinstance(n, ast.Await) for n in ast.walk(node.value))
        self.generic_visit(node)
        # Code that catches everything, or runs on another thread, must still end when its time is up.
        if isinstance(node, ast.While | ast.ExceptHandler) or (isinstance(node, ast.For) and _may_swallow(node)):
            node.body.insert(0, _parsed(f"{CHECK}()", node))
        if id(node) not in self._top:
            return node
        match node:
            case ast.Return():
                node.value = ast.copy_location(_call(RETURNING, node.value or ast.Constant(None)), node)
            case ast.Raise(exc=ast.expr() as error):
                node.exc = ast.copy_location(_call(RAISING, error), node)
            case ast.Await():
                return ast.copy_location(_awaited(node, at_once=nested_await), node)
            case ast.AnnAssign(target=ast.Name()):
                node.simple = 0  # A global cannot be annotated.
            case ast.Global() | ast.ImportFrom(module="__future__"):
                return ast.copy_location(ast.Pass(), node)
            case ast.ImportFrom(names=[ast.alias(name="*")]):
                return _parsed(f"exec({ast.unparse(node)!r}, globals())", node)
            case ast.Call(func=ast.Name(id=name), args=[], keywords=[]) if name in _WHOLE_NAMESPACE:
                return _parsed(_WHOLE_NAMESPACE[name], node).value
        return node


def _may_swallow(loop: ast.For) -> bool:
    """Whether a loop holds a statement that could catch the exception that stops the code."""
    return any(isinstance(node, ast.Try | ast.TryStar | ast.With) for node in ast.walk(loop))


def _awaited(node: ast.Await, *, at_once: bool) -> ast.expr:
    """Turn `await x` into a blocking call that is given `lambda: x`.

    The lambda lets `x` be evaluated on the run's loop, which `asyncio.gather` needs. If `x` itself awaits something, it
    would block that loop, so `at_once` has it evaluated on the code's thread.
    """
    wrapper = _parsed("lambda: None", node).value
    if at_once:
        wrapper = _parsed("lambda awaitable=None: awaitable", node).value
        wrapper.args.defaults = [node.value]
    else:
        wrapper.body = node.value
    return _call(WAIT, wrapper)
