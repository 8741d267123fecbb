"""What a flag or a caller chose. Each choice beats the agent's file and `config.json`."""

from dataclasses import dataclass
from typing import Literal, get_args

from bandstand.runtime.exceptions import ConfigError

PolicyName = Literal["read-only", "low-risk", "workspace", "high-risk"]
Reasoning = Literal["low", "medium", "high", "disable"]
POLICY_NAMES: tuple[PolicyName, ...] = get_args(PolicyName)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The choices for one conversation. None leaves a choice to the agent's file or the settings."""

    agent: str | None = None
    persona: str | None = None
    model: str | None = None
    api_base: str | None = None
    backend: str | None = None
    approval_policy: PolicyName | None = None
    # Infinity lifts a cap that the settings give.
    max_cost: float | None = None
    max_iterations: int | None = None
    reasoning: Reasoning | None = None
    # The command that must pass before a merge lands.
    check: str | None = None
    # The whole conversation works in a private copy.
    worktree: bool | None = None
    # It starts in plan mode.
    plan: bool | None = None

    def __post_init__(self) -> None:
        # An empty value leaves a choice open, as None does. Only a cap of 0 means something.
        for name in ("agent", "persona", "model", "api_base", "backend", "check"):
            if (value := getattr(self, name)) and not isinstance(value, str):
                raise _mistake(name, "a string", value)
        if self.approval_policy:
            check_policy(self.approval_policy)
        if self.max_cost is not None and not _is_number(self.max_cost):
            raise _mistake("max_cost", "a number of dollars, such as 2 or 0.5", self.max_cost)
        if self.max_iterations and not (_is_number(self.max_iterations) and self.max_iterations >= 1):
            raise _mistake("max_iterations", "a number from 1 up", self.max_iterations)
        # A provider's own levels, such as "xhigh", are passed on, so only the provider can refuse a word.
        if self.reasoning and not isinstance(self.reasoning, str | dict):
            levels = ", ".join(get_args(Reasoning))
            raise _mistake("reasoning", f"one of {levels}, or a level of the provider's own", self.reasoning)


def check_policy(name: object) -> None:
    if name not in POLICY_NAMES:
        raise _mistake("approval_policy", f"one of {', '.join(POLICY_NAMES)}", name)


def _is_number(value: object) -> bool:
    # NaN is the one number that differs from itself.
    return hasattr(value, "__float__") and value == value


def _mistake(name: str, valid: str, given: object) -> ConfigError:
    return ConfigError(f"{name} must be {valid}, not {given!r:.60}.")
