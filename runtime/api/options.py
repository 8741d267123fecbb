"""What a flag or a caller chose. Each choice beats the agent's file and `config.json`."""

from dataclasses import dataclass
from typing import Literal

PolicyName = Literal["read-only", "low-risk", "workspace", "high-risk"]
Reasoning = Literal["low", "medium", "high", "disable"]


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
