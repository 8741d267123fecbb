"""Runs a model's code in this process, on live objects."""

import builtins
import contextvars
import sys
import traceback
from collections.abc import Collection, Iterable, Mapping
from types import FunctionType, SimpleNamespace
from typing import Any

from bandstand.runtime.exceptions import REPLTimeoutError
from bandstand.runtime.hooks.results import Continue, ExecResult, Raise, Return
from bandstand.runtime.hooks.validation import ReturnType
from bandstand.runtime.repl import compiling
from bandstand.runtime.repl.base import BaseREPL, Nest, Output, REPLSession, checked_seconds, note_places
from bandstand.runtime.repl.execution import Execution, check, current_execution, wait_for
from bandstand.runtime.repl.guard_rails import Paths, guarded_import, guarded_open, listed, real

# These built-ins would wait for standard input, or close it.
_INTERACTIVE = ("input", "breakpoint", "exit", "quit")
_UNREAD = "That reply printed something, so it did not end your work. Read the output, then finish without printing."


class PythonREPL(BaseREPL):
    """Runs code in this process, on live objects.

    The code may import and open only what is listed. These are guard rails, not a sandbox.
    """

    def __init__(
        self,
        exec_timeout: float | None = 30,
        allowed_imports: Iterable[str] | None = None,
        allowed_read_paths: Paths | None = None,
        allowed_write_paths: Paths | None = None,
        *,
        allow_raise: bool = True,
        reject_finish_on_printed_output: bool = False,
    ) -> None:
        self.allow_raise = allow_raise
        self.reject_finish_on_printed_output = reject_finish_on_printed_output
        self.exec_timeout = checked_seconds(exec_timeout)
        self.allowed_imports = listed(allowed_imports)
        self.allowed_read_paths = [real(path) for path in listed(allowed_read_paths)]
        self.allowed_write_paths = [real(path) for path in listed(allowed_write_paths)]

    def start(self, variables: Mapping[str, Any], nest: Nest | None) -> REPLSession:
        return _Session(self, variables, nest)

    def instructions(self, *, may_nest: bool) -> str:
        lists = {
            "Modules that you may import": self.allowed_imports,
            "Paths that you may read with open()": self.allowed_read_paths,
            "Paths that you may write": self.allowed_write_paths,
        }
        lines = [f"This is Python {sys.version_info.major}.{sys.version_info.minor}. Top-level `await` works."]
        lines += [f"{title}: {', '.join(names) or 'none'}." for title, names in lists.items()]
        if self.exec_timeout:
            lines.append(f"One reply may run for {self.exec_timeout:g} s.")
        if not self.allow_raise:
            lines.append("Here a `raise` does not end your work: only `return` does.")
        if self.reject_finish_on_printed_output:
            lines.append("A reply that prints anything cannot also end your work.")
        if may_nest:
            lines.append(
                '`invoke(ReturnType(list[str]), task="...", name=value)`, also named `jaz.invoke`, gives a part of the '
                "work to another agent and returns its result. That agent sees only the inputs that you pass."
            )
        return "\n".join(lines)


class _Session(REPLSession):
    """One run's namespace, with guarded built-ins, in which each turn runs as a function."""

    def __init__(self, repl: PythonREPL, variables: Mapping[str, Any], nest: Nest | None) -> None:
        self._repl = repl
        self.output = Output()
        self._sources: dict[str, str] = {}
        self._raised: BaseException | None = None
        # The latest turn's context. Threads that the code starts use it, so that their runs stay under the same hooks.
        self._context = contextvars.Context()
        nesting = self._nesting(nest) if nest else {}
        hooks = SimpleNamespace(ReturnType=ReturnType)
        jaz = SimpleNamespace(hooks=hooks, **nesting)
        own = {name: value for name, value in vars(builtins).items() if name not in _INTERACTIVE} | {
            "__import__": guarded_import(repl.allowed_imports, {"jaz": jaz, "jaz.hooks": hooks}),
            "open": guarded_open(repl.allowed_read_paths, repl.allowed_write_paths),
            "print": self._print,
            compiling.CHECK: check,
            compiling.RAISING: self._raising,
            compiling.RETURNING: Return,
            compiling.SHOW: lambda value: None if value is None else self._print(repr(value)),
            compiling.WAIT: wait_for,
        }
        self._variables = {"__name__": "__main__", "__builtins__": own, "jaz": jaz, **nesting, **variables}

    def names(self) -> Collection[str]:
        return self._variables.keys()

    async def run(self, code: str, hidden: Collection[str], added: Mapping[str, Any]) -> ExecResult:
        variables = self._variables
        self.output = Output()
        self._raised = None
        filename = f"<turn {len(self._sources) + 1}>"
        self._sources[filename] = code
        execution = Execution(self._repl.exec_timeout, self.output)

        def turn() -> object:
            self._context = contextvars.copy_context()
            return FunctionType(compiling.compile_turn(code, filename), variables)()

        aside = {name: variables.pop(name) for name in hidden}
        variables.update(added)
        try:
            ending = await execution.run(turn)
        finally:
            for name, value in added.items():
                if name in variables and variables[name] is value:
                    del variables[name]
            for name, value in aside.items():
                variables.setdefault(name, value)
        result = self._result(ending, timed_out=execution.stopped)
        if self._repl.reject_finish_on_printed_output and not isinstance(result, Continue):
            error = result.exception if isinstance(result, Raise) else None
            if printed := str(self.output).rstrip():
                return Continue(f"{printed}\n{_UNREAD}", error)
        return result

    def _result(self, ending: object, *, timed_out: bool) -> ExecResult:
        if isinstance(ending, Return) and not timed_out:
            return ending
        error = ending if isinstance(ending, BaseException) else None
        if isinstance(error, Exception) and error is self._raised and self._repl.allow_raise and not timed_out:
            return Raise(error)
        passed = traceback.walk_tb(error.__traceback__ if error else None)
        frames = [(frame.f_code.co_filename, line) for frame, line in passed]
        if timed_out:
            error = REPLTimeoutError(f"The code was stopped after {self._repl.exec_timeout:g} s. Do less at a time.")
        elif isinstance(error, SystemExit):
            error = RuntimeError("The code may not exit. Finish with `return value`.")
        if error:
            note_places(error, ((self._sources[name], line) for name, line in frames if line and name in self._sources))
        return Continue(str(self.output), error)

    def _print(self, *values: object, file: Any = None, **options: Any) -> None:
        """The code's `print`. A thread that the code starts has no execution, so it prints to the latest turn."""
        if file is None and (execution := current_execution.get() or self._context.get(current_execution)):
            file = None if execution.over else execution.output
        print(*values, file=file, **options)

    def _raising(self, error: Any) -> Any:
        """Remember the error of a top-level `raise`, which ends the run, to tell it from errors that do not."""
        self._raised = error() if isinstance(error, type) and issubclass(error, BaseException) else error
        return self._raised

    def _nesting(self, nest: Nest) -> dict[str, Any]:
        def invoke(*hooks: Any, **inputs: Any) -> Any:
            """Give work to another agent, and return its result."""
            context = contextvars.copy_context() if current_execution.get() else self._context.copy()
            return context.run(wait_for, lambda: nest(*hooks, **inputs))

        return {"invoke": invoke, "ainvoke": nest, "ReturnType": ReturnType}
