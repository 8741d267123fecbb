"""What runs without asking."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from bandstand.runtime.api.options import PolicyName
from bandstand.runtime.approvals.hosts import host_of, is_private
from bandstand.runtime.approvals.programs import ALSO_READ_ONLY
from bandstand.runtime.approvals.rules import Rule, RuleBook
from bandstand.runtime.approvals.shell_rules import coverage
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.hooks.results import Intent, Risk
from bandstand.runtime.workspace.boundary import Boundary
from bandstand.runtime.workspace.sandbox import why_no_sandbox
from bandstand.runtime.workspace.workspace import Workspace

# More than these could not be read on a card.
_MAX_RULES_AT_ONCE = 4


@frozen
class Ask:
    """The verdict that a call needs the user's approval."""

    why: str = ""
    # The rules that answering "always" would add.
    rules: tuple[Rule, ...] = ()


@dataclass
class Policy:
    """Decides whether a call may run unasked, from its intent, the chosen policy and the user's rules."""

    name: PolicyName
    boundary: Boundary
    rules: RuleBook
    # In plan mode a hook has refused every call that could change something, so more can run unasked.
    planning: bool = False

    def within(self, workspace: Workspace) -> "Policy":
        """The policy for calls made there. In a copy that the sandbox confines, the user's say comes at the merge."""
        if not workspace.original:
            return self
        name = "workspace" if workspace.sandbox_in_force() else self.name
        return replace(self, name=name, boundary=workspace.boundary)

    def judge(self, tool: str, intent: Intent) -> Ask | None:
        """What the user must be asked, or None if the call may run."""
        if self.name == "high-risk":
            return None
        if ask := self._reading(intent.reads):
            return ask
        if intent.risk is Risk.READ:
            return None
        if self.name == "read-only" and not (self.planning and intent.risk in (Risk.LOW, Risk.COMMAND)):
            return Ask("the policy is read-only")
        if intent.risk is Risk.WRITE:
            return self._writing(intent.writes)
        if intent.risk is Risk.COMMAND:
            return self._command(intent)
        return self._external(tool, intent) if intent.risk is Risk.EXTERNAL else None

    def _reading(self, paths: tuple[Path, ...]) -> Ask | None:
        for path in paths:
            why = "" if self.boundary.is_scratch(path) else self.boundary.why_not_read(path)
            special = self.boundary.is_sensitive(path)
            named = self.boundary.in_project(path)
            if why and not any(rule.covers_path(named, special=special) for rule in self.rules.of("read")):
                folder = named if path.is_dir() else named.parent
                only_this_path = special or Path.home().is_relative_to(folder)
                return Ask(why, (Rule("read", str(named) if only_this_path else f"{folder}/"),))
        return None

    def _writing(self, paths: tuple[Path, ...]) -> Ask | None:
        """One card stands for all the paths, so it gives the gravest reason, and "always" covers each of them."""
        reasons, rules = [], []
        for path in paths:
            if self.boundary.is_protected(path):
                return Ask(self.boundary.why_not_write(path))
            why = "" if self.boundary.is_scratch(path) else self.boundary.why_not_write(path)
            special = self.boundary.is_sensitive(path)
            named = self.boundary.in_project(path)
            if any(rule.covers_path(named, special=special) for rule in self.rules.of("edit")):
                continue
            if why or self.name != "workspace":
                only_this_path = why or named.parent == self.boundary.project
                reasons.append(why)
                rules.append(Rule("edit", str(named) if only_this_path else f"{named.parent}/"))
        if not rules:
            return None
        rules = list(dict.fromkeys(rules))
        return Ask(next(filter(None, reasons), ""), tuple(rules) if len(rules) <= _MAX_RULES_AT_ONCE else ())

    def _command(self, intent: Intent) -> Ask | None:
        folder = intent.folder or self.boundary.workspace
        exact = Rule("exact", intent.command.strip(" \n"), str(self.boundary.in_project(folder)))
        if (intent.sandboxed and self.name == "workspace") or exact in self.rules.of("exact"):
            return None
        allowed = [rule.value for rule in self.rules.of("command")]
        if self.planning:
            allowed += ALSO_READ_ONLY
        leaves_sandbox = self.name == "workspace" and not why_no_sandbox()
        found = coverage(intent.command, folder, self.boundary, allowed, leaves_sandbox=leaves_sandbox)
        if found.covered:
            return None
        prefixes = [prefix for prefix in found.uncovered.values() if prefix]
        why = found.objection or f"no rule covers {', '.join(found.uncovered)}"
        if found.objection or len(prefixes) < len(found.uncovered):
            return Ask(why, (exact,))
        return Ask(why, tuple(Rule("command", prefix) for prefix in prefixes))

    def _external(self, tool: str, intent: Intent) -> Ask | None:
        if not intent.url:
            covered = any(fnmatchcase(tool, rule.value) for rule in self.rules.of("tool"))
            return None if covered else Ask("", (Rule("tool", tool),))
        if is_private(intent.url, intent.addresses):
            return Ask("the address is private")
        rule = Rule("host", host_of(intent.url))
        return None if rule in self.rules.of("host") else Ask("", (rule,))
