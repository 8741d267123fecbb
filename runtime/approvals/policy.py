"""What runs without asking."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from bandstand.runtime.api.options import PolicyName
from bandstand.runtime.approvals.hosts import host_of, is_private
from bandstand.runtime.approvals.programs import ALSO_READ_ONLY
from bandstand.runtime.approvals.rules import Rule, RuleBook
from bandstand.runtime.approvals.shell_rules import coverage
from bandstand.runtime.hooks.results import Intent, Risk
from bandstand.runtime.workspace.boundary import Boundary
from bandstand.runtime.workspace.sandbox import why_no_sandbox


@dataclass(frozen=True)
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
            if why and not any(rule.covers_path(path, special=special) for rule in self.rules.of("read")):
                folder = path if path.is_dir() else path.parent
                only_this_path = special or Path.home().is_relative_to(folder)
                return Ask(why, (Rule("read", str(path) if only_this_path else f"{folder}/"),))
        return None

    def _writing(self, paths: tuple[Path, ...]) -> Ask | None:
        for path in paths:
            if self.boundary.is_protected(path):
                return Ask(self.boundary.why_not_write(path))
            why = "" if self.boundary.is_scratch(path) else self.boundary.why_not_write(path)
            special = self.boundary.is_sensitive(path)
            if any(rule.covers_path(path, special=special) for rule in self.rules.of("edit")):
                continue
            if why or self.name != "workspace":
                only_this_path = why or path.parent == self.boundary.workspace
                return Ask(why, (Rule("edit", str(path) if only_this_path else f"{path.parent}/"),))
        return None

    def _command(self, intent: Intent) -> Ask | None:
        folder = intent.folder or self.boundary.workspace
        exact = Rule("exact", intent.command.strip(" \n"), str(folder))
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
