"""The policy, and the rules that stand."""

from typing import Literal

from bandstand.runtime.api.command import Command
from bandstand.runtime.api.options import PolicyName
from bandstand.runtime.base.frozen import frozen

RuleKind = Literal["command", "exact", "read", "edit", "host", "tool"]
Scope = Literal["conversation", "project", "settings"]


class SetPolicy(Command[None]):
    """Choose what runs without asking."""

    policy: PolicyName
    # If false, the requests that already wait are left for the user, even those that the new policy allows.
    answers_waiting: bool = True


@frozen
class RuleInfo:
    """Something that the user has allowed always."""

    scope: Scope
    kind: RuleKind
    value: str
    folder: str
    # In words, such as "run npm test …".
    text: str


class ListRules(Command[list[RuleInfo]]):
    """List the rules of the conversation, the project and the settings."""


class RevokeRule(Command[None]):
    """Remove a rule from where it is kept."""

    rule: RuleInfo


@frozen
class OfferedRule:
    """Something that another tool's settings allow. It has no effect here until the user imports it."""

    rule: RuleInfo
    file: str


class ListOfferedRules(Command[list[OfferedRule]]):
    """List the rules in other tools' settings that are not in force."""


class ImportRules(Command[None]):
    """Add offered rules to the project's. They are sent back whole, since the file may have changed meanwhile."""

    rules: list[RuleInfo]


class ListReadOnlyPrograms(Command[list[str]]):
    """List the programs that only read, and so need no rule."""
