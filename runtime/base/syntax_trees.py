"""Parsing Python source, one thread at a time.

Before 3.11.8 and 3.12.2, all threads share the counter with which CPython builds a tree. A garbage collection can let
a second thread in halfway, and valid source then raises `SystemError`.
"""

import ast
import threading

# It is re-entrant because a finaliser that the collection runs might itself parse.
PARSING = threading.RLock()


def parse_python(source: str, filename: str = "<unknown>") -> ast.Module:
    with PARSING:
        return ast.parse(source, filename)  # noqa: TID251


def parse_expression(source: str) -> ast.expr:
    with PARSING:
        return ast.parse(source, mode="eval").body  # noqa: TID251
