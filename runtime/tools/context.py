"""What a tool may use while it runs."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from bandstand.runtime.api.updates import Update
from bandstand.runtime.base.home import Home, short_path
from bandstand.runtime.core.loop import Run
from bandstand.runtime.exceptions import ToolError
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.results import ToolResult
from bandstand.runtime.llm.base import BaseLLM
from bandstand.runtime.store.results import ResultStore
from bandstand.runtime.tools.processes import Processes
from bandstand.runtime.tools.seen import SeenVersions
from bandstand.runtime.workspace.boundary import Boundary
from bandstand.runtime.workspace.workspace import Workspace

MAX_RESULT_CHARACTERS = 30_000


def result_limit(llm: BaseLLM | None) -> int:
    """The longest result that a model is given whole. No one result may crowd a small window."""
    if not llm or not llm.info.window:
        return MAX_RESULT_CHARACTERS
    return min(MAX_RESULT_CHARACTERS, max(1500, llm.info.window // 2))


@dataclass
class Workbench:
    """One agent's place in its workspace: its current folder, results and commands. It lasts from run to run."""

    agent: str = ""
    folder: Path = field(default_factory=Path.cwd)
    workspace: Workspace = field(default_factory=lambda: Workspace(Path.cwd(), Home.find()))
    results: ResultStore = field(default_factory=ResultStore)
    processes: Processes = field(default_factory=Processes)
    publish: Callable[[Update], None] = lambda update: None
    seen: SeenVersions = field(default_factory=SeenVersions)
    # Tells the files that a rule keeps from this agent, so that a search of their folder passes over them.
    withholds: Callable[[Path], bool] | None = None

    @property
    def boundary(self) -> Boundary:
        return self.workspace.boundary

    def locate(self, path: str, *, creating: bool = False) -> Path:
        """The real path of what an agent names, which is what its commands would find there.

        Where commands run in the sandbox, `/tmp` is theirs, except for a file that only the machine's own has.
        """
        if "\0" in path:
            raise ToolError("A path cannot hold a NUL character.")
        named = self.boundary.in_project(self.folder) / os.path.expanduser(path)
        if self.boundary.original:
            named = self.boundary.in_copy(Path(os.path.normpath(named)))
            # A link may lead back into the project by its absolute path.
            if (in_copy := self.boundary.in_copy(real := Path(os.path.realpath(named)))) != real:
                named = in_copy
        if not os.path.isabs(path) or not (sandbox := self.workspace.sandbox_in_force()):
            return named
        private = sandbox.outside(named)
        return private if creating or os.path.lexists(private) or not os.path.lexists(named) else named

    def show(self, path: Path) -> str:
        if path.is_relative_to(self.boundary.temp):
            return str(self.workspace.sandbox.inside(path))
        return short_path(self.boundary.in_project(path), self.boundary.in_project(self.folder))


@dataclass(eq=False)
class Invocation:
    """What code gives to a subagent that it starts, and what it gets back."""

    inputs: dict[str, Any] = field(default_factory=dict)
    hooks: Sequence[Hook] = ()
    value: Any = None


class InnerCaller(Protocol):
    """The type of `ToolContext.call`, by which one tool calls another."""

    async def __call__(
        self, name: str, arguments: Mapping[str, Any], invocation: Invocation | None = None
    ) -> ToolResult: ...


@dataclass
class ToolContext:
    """One call's view of its run. A tool that names it as its first parameter receives it."""

    bench: Workbench
    run: Run
    call_id: str
    # Calls another tool from inside this one, through the same hooks and gate.
    call: InnerCaller
    # The longest result that reaches the model uncut.
    limit: int = MAX_RESULT_CHARACTERS
    # The caller is code, which wants data and not a rendering for a model.
    from_code: bool = False
    # The call stands for `invoke`, so the subagent that it starts writes code.
    invocation: Invocation | None = None
    started: bool = False
    # What the tool had produced when it was interrupted.
    partial: str = ""
