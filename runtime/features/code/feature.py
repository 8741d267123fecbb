"""`run_code`, and the subagents that its `invoke` starts. Whatever their code calls passes the agent's own gate."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from bandstand.runtime.api.updates import State
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.text import count, one_line
from bandstand.runtime.config.toolbox import ToolGroup
from bandstand.runtime.core.loop import Run
from bandstand.runtime.features.feature import Feature
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.results import Continue, ExecResult, Raise, Return, Risk, ToolResult
from bandstand.runtime.llm.responses import LLMResponse
from bandstand.runtime.repl.protocol import CodeReplies, execute, report
from bandstand.runtime.repl.sandbox_repl import SandboxREPL, SandboxSession
from bandstand.runtime.team import reports
from bandstand.runtime.team.agent import Agent
from bandstand.runtime.team.equipment import Equipment
from bandstand.runtime.team.team import Team
from bandstand.runtime.tools.context import Invocation, ToolContext
from bandstand.runtime.tools.protocol import ToolCalls
from bandstand.runtime.tools.tool import Tool, tool

# More calls than this wait their turn, so that a gather cannot start a thousand commands at once.
PARALLEL_CALLS = 32
_SPAWN = "spawn_subagent"
_TOOLS_ADVICE = (
    "Your tools are async functions, which raise if they fail. Here read_file gives plain text, without numbers."
)


class Code(Feature):
    """Keeps a sandbox for each agent, so that variables last from one call to the next."""

    group = ToolGroup("Code", ("run_code",), about="run Python in a sandbox")

    def __init__(self, team: Team, equipment: Equipment) -> None:
        self._team, self._equipment = team, equipment
        self.repl = SandboxREPL()
        self._sandboxes: dict[str, tuple[SandboxSession, _Functions]] = {}

    def adjust(self, agent: Agent, run: Run) -> None:
        run.config = replace(run.config, repl=self.repl)
        # A subagent that code started answers in code, and makes its tool calls from there.
        if agent.facts.writes_code and isinstance(run.protocol, ToolCalls):
            run.protocol = _CodeChild(self.repl, _Functions(self._team, self._equipment, agent), run.protocol)

    @tool(Risk.LOW, parallel=False)
    async def run_code(self, context: ToolContext, code: str) -> ToolResult:
        """Run Python in a sandbox, to compute or to loop over tool calls.
        You see only what it prints, and its last expression. Variables last.
        Your tools are async functions: `text = await read_file("a.py")`, `await asyncio.gather(*calls)`.
        read_file gives plain text; ls, find and grep give lists; a failed call raises.
        `await invoke(ReturnType(list[str]), task="...", data=data)` has a subagent work on data and return a value.
        It has no files, network or processes, no `del` or `yield`, and few modules (json, re, math, csv).
        """
        sandbox, functions = self._sandbox(self._team.agents[context.bench.agent])
        functions.begin(context)
        # Bound afresh each time, since tools come and go, and code may have reused a name.
        sandbox.bind(functions.by_name())
        sandbox.offer_invoke(functions.invoke)
        earlier = sandbox.output
        try:
            result = await execute(context.run, sandbox, code)
        finally:
            context.partial = "" if sandbox.output is earlier else str(sandbox.output)
        if isinstance(result, Return):
            result = Continue(context.partial + await THREADS.run(_shown, result.value))
        elif isinstance(result, Raise):
            result = Continue(context.partial, result.exception)
        text = "\n".join(filter(None, [report(result), functions.left_running()]))
        display = Display(summary=count(functions.calls, "call")) if functions.calls else Display()
        return ToolResult(text, is_error=result.exception is not None, display=display, untrusted=functions.untrusted)

    def _sandbox(self, agent: Agent) -> tuple[SandboxSession, "_Functions"]:
        """The agent's sandbox, started on first use. Those of subagents that are done are dropped."""
        for key, (_, functions) in list(self._sandboxes.items()):
            if functions.agent.parent and functions.agent.ending and functions.agent.ending.state is State.DONE:
                del self._sandboxes[key]
        if agent.id not in self._sandboxes:
            self._sandboxes[agent.id] = self.repl.start({}, None), _Functions(self._team, self._equipment, agent)
        return self._sandboxes[agent.id]


class _Functions:
    """An agent's tools, and `invoke`, as its code sees them."""

    def __init__(self, team: Team, equipment: Equipment, agent: Agent) -> None:
        self.agent = agent
        self._team = team
        self._equipment = equipment
        self.calls = 0
        # This is never reset, since untrusted content can stay in a variable from one call to the next.
        self.untrusted = False
        self._context: ToolContext
        self._children: list[Agent] = []
        self._wrappers: dict[str, Callable[..., Awaitable[Any]]] = {}
        self._call_slots = asyncio.Semaphore(PARALLEL_CALLS)

    def begin(self, context: ToolContext) -> None:
        self._context = context
        self.calls = 0
        self._children = []

    def offered(self) -> list[Tool]:
        return [each for each in self._equipment.offered(self.agent) if each.name != "run_code"]

    def by_name(self) -> dict[str, Callable[..., Awaitable[Any]]]:
        for each in (*self._equipment.tools(self.agent), *self.offered()):
            if each.name not in self._wrappers and each.name != "run_code":
                self._wrappers[each.name] = self._function(each)
        return {function.__name__: function for function in self._wrappers.values()}

    def _function(self, tool: Tool) -> Callable[..., Awaitable[Any]]:
        async def function(*args: Any, **kwargs: Any) -> Any:
            names = list(tool.parameters.get("properties", {}))
            if len(args) > len(names) or kwargs.keys() & names[: len(args)]:
                raise TypeError(f"{tool.name} takes each of these once: {', '.join(names) or 'no arguments'}.")
            result = await self._call(tool.name, dict(zip(names, args, strict=False)) | kwargs)
            return result.text if result.value is None else result.value

        function.__name__ = _python_name(tool)
        return function

    async def _call(self, name: str, arguments: Mapping[str, Any], invocation: Invocation | None = None) -> ToolResult:
        plain = json.loads(json.dumps(arguments, default=_jsonable))
        async with self._call_slots:
            self.calls += 1
            try:
                result = await self._context.call(name, plain, invocation)
            finally:
                self._team.rest(self.agent)
        self.untrusted |= result.untrusted
        if result.is_error:
            if result.shown.status == "denied":
                raise PermissionError(result.text)
            raise RuntimeError(result.text)
        return result

    async def invoke(self, *positional: Any, **inputs: Any) -> Any:
        hooks = [each for each in positional if isinstance(each, Hook)]
        # The task may be given by position or by name, but only once.
        candidates = [each for each in positional if not isinstance(each, Hook)] + [inputs.pop("task", None)]
        tasks = [each for each in candidates if each is not None]
        task = tasks[0] if len(tasks) == 1 else None
        if not isinstance(task, str):
            raise TypeError('Write it as invoke(ReturnType(int), task="...", data=data). ReturnType is optional.')
        if not self.may_invoke(self._context.run):
            raise PermissionError("You may not start subagents, so there is no invoke. Do this work yourself.")
        # Functions are not handed down: through them, the child's calls would be made as its parent's.
        invocation = Invocation({name: value for name, value in inputs.items() if not callable(value)}, hooks)
        started = (await self._call(_SPAWN, {"task": task, "name": _name_for(task)}, invocation)).value
        child = next((each for each in self.agent.children if each.invocation is invocation), None)
        if not child:
            return started  # A hook supplied the result.
        self._children.append(child)
        if child.live:
            await self._team.wait(self.agent, lambda: not child.live)
        self._children.remove(child)
        outcome = reports.collect(self.agent, [child], None)[0]
        self.untrusted |= child.facts.untrusted
        if outcome["status"] != State.DONE:
            raise RuntimeError(f"The subagent {child.name} is {outcome['status']}. {outcome.get('reason', '')}".strip())
        return invocation.value

    def may_invoke(self, run: Run) -> bool:
        return run.may_recurse and _SPAWN in self._equipment.tool_names(self.agent)

    def left_running(self) -> str:
        names = one_line(", ".join(f"{child.name} ({child.id})" for child in self._children))
        return f"[The code ended without the results of {names}. wait_subagents returns them.]" if names else ""


class _CodeChild(CodeReplies):
    """The protocol of a subagent that `invoke` started: it replies in code, where its tools are functions."""

    def __init__(self, repl: SandboxREPL, functions: _Functions, calls: ToolCalls) -> None:
        super().__init__(repl, functions.invoke)
        self._functions, self._calls = functions, calls

    def variables(self, run: Run) -> Mapping[str, Any]:
        return self._functions.by_name() | run.inputs

    async def open(self, run: Run) -> None:
        run.may_recurse = self._functions.may_invoke(run)
        await super().open(run)
        if listed := "\n".join(map(_signature, self._functions.offered())):
            run.system += f"\n\n{_TOOLS_ADVICE}\n{listed}"
        if any(message["role"] == "assistant" for message in run.history.messages):
            run.system += "\n\nThe REPL has restarted: the variables of your earlier replies are gone."

    async def act(self, run: Run, response: LLMResponse) -> ExecResult:
        self._functions.begin(self._calls.context(run, "code"))
        return await super().act(run, response)


def _name_for(task: str) -> str:
    """A name for a subagent: the first two words of its task that have four letters or more."""
    return " ".join(re.findall(r"\w{4,}", task[:200])[:2]) or task[:20]


def _python_name(tool: Tool) -> str:
    return re.sub(r"\W", "_", tool.name)


def _signature(tool: Tool) -> str:
    required = tool.parameters.get("required", ())
    names = [name if name in required else f"{name}=None" for name in tool.parameters.get("properties", {})]
    return f"- {_python_name(tool)}({', '.join(names)}): {one_line(tool.description, 300)}"


def _jsonable(value: object) -> object:
    return list(value) if isinstance(value, set | frozenset) else str(value)


def _shown(value: object) -> str:
    return "" if value is None else str(value)
