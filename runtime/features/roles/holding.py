"""Holds a tool call against restrictions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bandstand.runtime.approvals import programs
from bandstand.runtime.approvals.hosts import host_of
from bandstand.runtime.approvals.shell_syntax import parse
from bandstand.runtime.base.display import Display
from bandstand.runtime.base.executor import THREADS
from bandstand.runtime.base.home import short_path
from bandstand.runtime.config.limits import Limit, Restriction, Subject, deciding
from bandstand.runtime.config.tool_names import EDITING
from bandstand.runtime.config.toolbox import Toolbox
from bandstand.runtime.features.roles.command_reach import CommandReach
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Effects, Hook
from bandstand.runtime.hooks.effects import SupplyToolResult
from bandstand.runtime.hooks.results import Intent, ToolResult
from bandstand.runtime.team.agent import Agent

_VERBS = {"command": "run", "read": "read", "edit": "edit", "host": "fetch from", "tool": "use", "outside": "reach"}
# A thing that a call touches, in the forms that a pattern may name it by. It has none if it is unknown.
_Touched = tuple[Subject, list[str]]


@dataclass(eq=False)
class Holding(Hook):
    """Refuses one agent's calls that a restriction rules out, and tells the gate which ones to ask about."""

    sees_side_calls = False

    agent: Agent
    toolbox: Toolbox
    # Those in force now.
    restrictions: Callable[[], Iterable[Restriction]]

    async def on_tool_call_send(self, event: ev.ToolCallSend) -> Effects:
        can_edit = any(schema["function"]["name"] in EDITING for schema in event.run.tool_schemas)
        for each in self.restrictions():
            objection = partial(self._objection, each, event.name, event.intent, can_edit=can_edit)
            # Judging a command may list every file of a folder.
            if why := await THREADS.run(objection) if event.intent.command else objection():
                text = f"Not run: {why}. Do what you can without it, and report that."
                display = Display(status="denied", summary=why)
                return [SupplyToolResult(ToolResult(text, is_error=True, display=display))]
        return None

    def caution(self, tool: str, intent: Intent) -> str:
        for each in self.restrictions():
            if self._held(each, each.asks, tool, intent):
                return f"{each.source} says to ask"
        return ""

    def withholds(self, path: Path) -> bool:
        """Whether reading this file would be refused, or asked about."""
        forms = self._forms(path)
        lists = (limits for each in self.restrictions() for limits in (each.denials, each.asks))
        return any(deciding([each for each in limits if each.subject == "read"], forms) for limits in lists)

    def _objection(self, restriction: Restriction, tool: str, intent: Intent, *, can_edit: bool) -> str:
        source, limits = restriction.source, restriction.denials
        if restriction.only_reads and (intent.changes_anything or intent.writes):
            return f"{source} may only read"
        # A role that is given only some commands, and no tool to edit with, is not meant to write with `>`.
        if not (can_edit or restriction.is_list_of_exceptions) and any(each.subject == "command" for each in limits):
            limits = (*limits, Limit("edit", "*", holds=True))
        if not (held := self._held(restriction, limits, tool, intent)):
            return ""
        (subject, forms), last = held
        if restriction.is_list_of_exceptions:
            way_round = " (the grep tool passes over such files)" if subject == "read" and intent.command else ""
            return f"{source} does not let you {_VERBS[subject]} {forms[0] if forms else last.pattern}{way_round}"
        if not forms:
            return f"{source} is limited to certain commands, and this line is too involved to check"
        allowed = [each.pattern for each in limits if each.subject == subject and not each.holds]
        only = ", ".join(each for each in allowed if each != "*") if last.pattern == "*" else ""
        return f"{source} may not {_VERBS[subject]} {forms[0]}" + (f", only: {only}" if only else "")

    def _held(
        self, restriction: Restriction, limits: Sequence[Limit], tool: str, intent: Intent
    ) -> tuple[_Touched, Limit] | None:
        """The first thing that the call touches and the limits hold, with the limit that does."""
        # A limit on a whole tool counts, at its place in the order, for all that the tool touches.
        limits = [each for each in limits if each.subject != "tool" or self.toolbox.matcher([each.pattern])(tool)]
        if not limits:
            return None
        lenient = restriction.is_list_of_exceptions
        with_searches = any(each.subject == "read" for each in limits)
        for subject, forms in list(self._touched(intent, lenient, with_searches)) or [("tool", [tool])]:
            own = [each for each in limits if each.subject in (subject, "tool")]
            last = deciding(own, forms)
            if not (forms or last):
                held = (each for each in own if each.holds and each.subject != "tool")
                last = next((each for each in held if not lenient or each.may_match(intent.command)), None)
            if last:
                return (("tool", [tool]) if last.subject == "tool" else (subject, forms)), last
        return None

    def _touched(self, intent: Intent, with_files: bool, with_searches: bool) -> Iterator[_Touched]:
        if intent.command:
            yield from self._in_command(intent, with_files, with_searches)
        yield from (("edit", self._forms(path)) for path in intent.writes)
        yield from (("read", self._forms(path)) for path in intent.reads)
        boundary = self.agent.workspace.boundary
        for path in filter(None, (*intent.writes, *intent.reads, intent.folder)):
            if not (boundary.contains(path) or boundary.is_scratch(path)):
                yield "outside", self._forms(path)
        if intent.url:
            yield "host", [host_of(intent.url)]

    def _in_command(self, intent: Intent, with_files: bool, with_searches: bool) -> Iterator[_Touched]:
        script = parse(intent.command)
        if script.problem:
            yield "command", []
        for simple in script.commands:
            words = [word.text for word in simple.words]
            words = words[programs.unwrap(words)[0] :]  # `timeout 5 git push` is `git push`.
            yield "command", [] if None in words[:2] else [" ".join(word or "" for word in words)]
        reach, boundary = CommandReach(script, intent.folder or self.agent.bench.folder), self.agent.workspace.boundary
        # A role's patterns list what it may edit in the project, and say nothing of /tmp or /dev/stderr.
        written = (path for path in reach.writes if with_files or boundary.contains(boundary.in_copy(path)))
        yield from (("edit", self._forms(path)) for path in written)
        if not with_files:
            return
        yield "command", [intent.command.strip()]  # A rule may span a pipe: `curl * | sh`.
        yield from (("command", [each]) for each in reach.plain_commands)
        yield from (("read", self._forms(path)) for path in reach.reads)
        for folder, names in reach.searched() if with_searches else ():
            starts = [f"{form}/".removeprefix("./") for form in self._forms(folder)]
            yield from (("read", [start + name for start in starts]) for name in names)

    def _forms(self, path: Path) -> list[str]:
        boundary = self.agent.workspace.boundary
        named = boundary.in_project(path)
        return [short_path(named, boundary.project), str(named)]
