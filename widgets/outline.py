"""Sorts an agent's entries into the sections that are drawn, where a run of reads or a delegation is one block."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from bandstand.runtime.api.view import AgentView, Entry
from bandstand.widgets.drawing.calls import LOOKS
from bandstand.widgets.drawing.delegation import MOST_SHOWN_IN_FULL

_UNFINISHED = ("pending", "running", "open")
_GOING_WELL = ("pending", "running", "ok")
# Once this many sections have pushed a team's block up, a wait shows those who are still at work in its own place.
OUT_OF_SIGHT_AFTER = 6

GroupKind = Literal["looks", "team", "waiting"]


@dataclass(eq=False)
class Group:
    """Neighbouring entries under one heading: reads and searches, the calls that started a team, or a wait for one."""

    kind: GroupKind
    entries: list[Entry] = field(default_factory=list)
    children: list[AgentView] = field(default_factory=list)

    @property
    def can_fold(self) -> bool:
        return self.kind == "looks" or (self.kind == "team" and len(self.children) > MOST_SHOWN_IN_FULL)


# An agent stands for its place in the team's block.
Section = Entry | Group | AgentView


class Outline:
    """Keeps `sections` in step with a transcript that grows, looking again only at what may still change."""

    def __init__(self, is_open: Callable[[Group], bool]) -> None:
        self.sections: list[Section] = []
        self._is_open = is_open
        self._entries: list[Entry] = []
        # A group lasts as long as its first entry, so that it stays folded or unfolded.
        self._groups: dict[Entry, Group] = {}
        # How many entries, and how many sections, can no longer change places.
        self._settled = 0, 0
        self._last_settled: Entry | None = None

    def start_over(self) -> None:
        """Call it when a group has been folded or unfolded."""
        self._settled = 0, 0

    def group_of(self, section: Section) -> Group | None:
        groups = self._groups.values()
        return next((group for group in groups if section in group.entries or section in group.children), None)

    def searchable(self) -> list[Entry | AgentView]:
        """All that can be shown, in order, whether or not it is folded away."""
        found: list[Entry | AgentView] = []
        for section in self.sections:
            if not isinstance(section, Group):
                found.append(section)
            elif section.can_fold and not self._is_open(section):
                found += section.children or section.entries
        return found

    def update(self, entries: list[Entry], agents: Mapping[str, AgentView]) -> None:
        settled = self._settled[0]
        if entries is not self._entries or (settled and entries[settled - 1 : settled] != [self._last_settled]):
            self._entries, self._groups, self._settled = entries, {}, (0, 0)
        at, kept = self._settled
        del self.sections[kept:]
        settling = True
        while at < len(entries):
            end = self._end_of_block(at)
            block = entries[at:end]
            self.sections += self._sections_of(block, agents)
            # The last blocks may yet be joined by what follows them.
            settling &= end < len(entries) - 2 and not any(
                entry.status in _UNFINISHED for entry in entries[at : end + 2]
            )
            if settling:
                self._settled, self._last_settled = (end, len(self.sections)), block[-1]
            at = end

    def _end_of_block(self, start: int) -> int:
        entries = self._entries
        belongs = next((test for test in (_is_look, _starts_a_team) if test(entries[start])), None)
        end = start + 1
        while belongs and end < len(entries):
            # A model that reasons does so before each step, which should not break up a run of reads.
            step = 2 if belongs is _is_look and entries[end].kind == "reasoning" else 1
            if end + step > len(entries) or not belongs(entries[end + step - 1]):
                break
            end += step
        return end

    def _sections_of(self, block: list[Entry], agents: Mapping[str, AgentView]) -> list[Section]:
        first = block[0]
        if first.name == "wait_subagents" and first.status in _UNFINISHED:
            return self._waiting(block)
        if _is_look(first) and len(block) > 1:
            group = self._group("looks", block)
            return [group, *block] if self._is_open(group) else [group]
        children = [agents[key] for entry in block for key in entry.started if key in agents]
        stands_for_calls = _starts_a_team(first) and (children or block[-1].status in _UNFINISHED)
        if not (children or stands_for_calls):
            return [*block]
        group = self._group("team", block)
        group.children = children = sorted(children, key=lambda child: child.spec.at if child.spec else 0.0)
        members = children if self._is_open(group) or not group.can_fold else []
        return [group, *members] if stands_for_calls or first.kind == "notice" else [first, group, *members]

    def _waiting(self, block: list[Entry]) -> list[Section]:
        recent = self.sections[-OUT_OF_SIGHT_AFTER:]
        if any(isinstance(each, AgentView) or (isinstance(each, Group) and each.kind != "looks") for each in recent):
            return []
        teams = (group for group in self._groups.values() if group.kind == "team")
        if not (live := [child for team in teams for child in team.children if not child.state.ended]):
            return []
        group = self._group("waiting", block)
        group.children = live
        return [group]

    def _group(self, kind: GroupKind, block: list[Entry]) -> Group:
        group = self._groups.setdefault(block[0], Group(kind))
        group.entries = block
        return group


def _is_look(entry: Entry) -> bool:
    return entry.name in LOOKS and entry.status in _GOING_WELL and not (entry.decision or entry.nested)


def _starts_a_team(entry: Entry) -> bool:
    return entry.name in ("spawn_subagent", "map_subagents") and entry.status in _GOING_WELL and not entry.nested
