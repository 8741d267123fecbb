"""Adding up what model calls cost."""

from collections.abc import Iterable
from dataclasses import dataclass

from bandstand.runtime.api import updates as up


@dataclass
class Total:
    """The sum of some model calls."""

    cost: float = 0.0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cache_read_tokens: int = 0
    cache_saving: float = 0.0
    calls: int = 0
    unpriced: bool = False
    estimated: bool = False

    @classmethod
    def of(cls, spends: Iterable[up.Spent]) -> "Total":
        total = cls()
        for spent in spends:
            total.add(spent)
        return total

    def add(self, spent: up.Spent) -> None:
        self.cost += spent.cost or 0.0
        self.prompt_tokens += spent.prompt_tokens
        self.completion_tokens += spent.completion_tokens
        self.cache_read_tokens += spent.cache_read_tokens
        self.cache_saving += spent.cache_saving
        self.calls += 1
        self.unpriced |= spent.cost is None
        self.estimated |= spent.estimated

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    @property
    def known_cost(self) -> float | None:
        return None if self.unpriced else self.cost
