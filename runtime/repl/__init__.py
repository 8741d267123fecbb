"""Code as action: the model's reply is Python, and a REPL runs it."""

from bandstand.runtime.hooks.results import Continue, ExecResult, Raise, Return
from bandstand.runtime.repl.base import BaseREPL
from bandstand.runtime.repl.python_repl import PythonREPL
from bandstand.runtime.repl.sandbox_repl import SandboxREPL

__all__ = ["BaseREPL", "Continue", "ExecResult", "PythonREPL", "Raise", "Return", "SandboxREPL"]
