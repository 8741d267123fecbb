"""A provider's rate limit, for the scripted server."""

import time
from dataclasses import dataclass


@dataclass
class Allowance:
    """How a limit stands after one request. Each format has its own way to tell the client."""

    # "at_once" or "tokens" if the request is refused.
    exceeded: str | None = None
    # Seconds until a refused request is worth another try, if the provider tells.
    retry_in: float | None = None
    tokens: int | None = None
    remaining: int = 0
    full_in: float = 0.0


@dataclass
class RateLimit:
    """So many calls at once, so many prompt tokens in `per` seconds, or both.

    Tokens come back continuously, or all together at the end of each period if `window` is set.
    `retry_after` and `headers` say whether the provider sends Retry-After and its rate-limit headers.
    """

    at_once: int | None = None
    tokens: int | None = None
    per: float = 60.0
    window: bool = False
    retry_after: bool = True
    headers: bool = True

    def __post_init__(self):
        self._left = self.tokens or 0
        self._refilled = time.monotonic()

    def admit(self, wanted, active):
        """Charge a request of `wanted` tokens, unless it is refused. `active` calls are being answered."""
        allowance, wait = Allowance(tokens=self.tokens), None
        if self.at_once is not None and active >= self.at_once:
            allowance.exceeded, wait = "at_once", 1.0
        if self.tokens is not None:
            self._refill()
            if wanted > self._left:
                allowance.exceeded = "tokens"
                # No wait would help a request that is larger than the whole limit.
                wait = self._seconds_until(wanted) if wanted <= self.tokens else None
            elif not allowance.exceeded:
                self._left -= wanted
            allowance.remaining, allowance.full_in = int(self._left), self._seconds_until(self.tokens)
        if self.retry_after:
            allowance.retry_in = wait
        return allowance

    def _refill(self):
        passed = time.monotonic() - self._refilled
        if not self.window:
            self._left = min(self.tokens, self._left + self.tokens * passed / self.per)
            self._refilled += passed
        elif passed >= self.per:
            self._left = self.tokens
            self._refilled += passed - passed % self.per

    def _seconds_until(self, wanted):
        if wanted <= self._left:
            return 0.0
        if self.window:
            return max(0.0, self._refilled + self.per - time.monotonic())
        return (wanted - self._left) * self.per / self.tokens
