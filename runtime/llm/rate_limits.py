"""One limiter for each provider. It learns what is allowed from refusals and headers, and keeps calls in line."""

import asyncio
import itertools
import math
import random
import re
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.waiting import Signal
from bandstand.runtime.llm.errors import RateLimitError

# The longest pause between two tries at finding out whether more is allowed, in seconds.
LONGEST_GAP = 10.0
# Limits are counted by the minute, so refusals soon after a call got through are no reason to give up. This is how
# long that holds, in multiples of the shortest retry wait. By default it makes two minutes.
PATIENCE = 120
# In the same unit, a little over a minute, which is long enough for any limit to refill.
FULL_REFILL = 65

_HEADERS = {
    "requests": ("x-ratelimit-{}-requests", "anthropic-ratelimit-requests-{}"),
    "tokens": ("x-ratelimit-{}-tokens", "anthropic-ratelimit-input-tokens-{}"),
    "output": ("anthropic-ratelimit-output-tokens-{}",),
}
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "": 1}


@dataclass
class _Allowance:
    """One of a model's limits, as its headers last told: a bucket that refills evenly."""

    size: float
    level: float
    refill_a_second: float
    at: float

    def seconds_until(self, needed: float, now: float) -> float:
        return (min(needed, self.size) - self._level_at(now)) / self.refill_a_second

    def take(self, amount: float, now: float) -> None:
        self.level, self.at = self._level_at(now) - amount, now

    def _level_at(self, now: float) -> float:
        return min(self.size, self.level + (now - self.at) * self.refill_a_second)


@frozen
class Retries:
    """A backend's settings for trying again."""

    attempts: int
    shortest_wait: float
    longest_wait: float


@dataclass(eq=False)
class Place:
    """One call's place in the line. It keeps its rank however often it is refused."""

    model: str
    tokens: int
    # How many of those the provider is expected to have cached, and so to leave out of its limit.
    cached: int
    is_lead: bool
    retries: Retries
    number: int
    # The time that the server named in `Retry-After`.
    not_before: float = 0.0
    # It was let through beyond what is known to be allowed, to find out whether more is.
    is_probe: bool = False
    counted_by_server: bool = False
    failure: RateLimitError | None = None
    # It was refused although the limit had refilled, so it may never fit, and must not hold up the rest.
    stands_aside: bool = False

    @property
    def fresh_tokens(self) -> int:
        return max(0, self.tokens - self.cached)

    def needs(self, kind: str) -> int:
        """How much of an allowance the call takes. Its tokens are an estimate, so a margin is added."""
        return round(self.fresh_tokens * 1.05) if kind == "tokens" else 1


@dataclass
class _Pressure:
    """What refusals have taught. It is forgotten when no call is left, since the next may come much later."""

    # How many calls may be in flight. It is 0 when even a single call was refused.
    allowed: float = math.inf
    next_probe: float = 0.0
    # The seconds between two probes.
    gap: float = 0.0
    # How far `allowed` rises when a probe gets through. It doubles while they keep doing so.
    step: int = 1
    # Refusals in a row, with no other call in flight.
    strikes: int = 0
    closed_until: dict[str, float] = field(default_factory=dict)


class Limiter:
    """Admits the calls to one provider, from any thread: the lead's first, then in order of arrival.

    Nothing waits until the provider has refused a call, or its headers show that it would. After a refusal only as
    many calls run at once as were running then, and now and then one more is let through as a probe.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._changed = Signal()
        self._numbers = itertools.count()
        self._places = 0
        self._line: list[Place] = []
        self._in_flight: set[Place] = set()
        self._pressure = _Pressure()
        self._allowances: dict[str, dict[str, _Allowance]] = defaultdict(dict)
        self._last_through = -math.inf
        self._version = 0

    @contextmanager
    def place(self, model: str, tokens: int, retries: Retries, *, cached: int, is_lead: bool) -> Iterator[Place]:
        with self._lock:
            self._places += 1
        place = Place(model, tokens, cached, is_lead, retries, next(self._numbers))
        try:
            yield place
        finally:
            with self._changing():
                self._places -= 1
                self._in_flight.discard(place)
                if place in self._line:
                    self._line.remove(place)
                if not self._places:
                    self._pressure = _Pressure()

    def admit(self, place: Place) -> bool:
        """Join the line, and say whether the call may be sent now."""
        return self._admit(place) == 0

    async def turn(self, place: Place) -> None:
        """Wait until the call may be sent. Raises if the limit has been found not to lift."""
        while True:
            version = self._version
            if not (seconds := self._admit(place)):
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(None if seconds == math.inf else seconds):
                    await self._changed.until(lambda seen=version: self._version != seen)  # type: ignore[misc]

    def read_headers(self, place: Place, headers: Mapping[str, str]) -> None:
        place.counted_by_server = True
        if not (found := _allowances_in(headers)):
            return
        with self._changing():
            uncounted = [each for each in self._in_flight if each.model == place.model and not each.counted_by_server]
            for kind, allowance in found.items():
                allowance.level -= sum(each.needs(kind) for each in uncounted)
            self._allowances[place.model] = found

    def got_through(self, place: Place) -> None:
        """The model has begun to answer. Its status alone proves nothing, since a stream may still hold a refusal."""
        with self._changing():
            self._last_through = time.monotonic()
            pressure = self._pressure
            pressure.strikes = 0
            if place.is_probe:
                place.is_probe = False
                pressure.allowed = max(pressure.allowed + pressure.step, len(self._in_flight))
                pressure.step *= 2
                pressure.gap /= 2
                pressure.next_probe = 0.0

    def ended(self, place: Place) -> None:
        with self._changing():
            self._in_flight.discard(place)

    def refused(self, place: Place, error: RateLimitError) -> float:
        """Put a refused call back in line, and return the least that it will wait."""
        with self._changing():
            now = time.monotonic()
            pressure, retries = self._pressure, place.retries
            self._in_flight.discard(place)
            alone = not self._in_flight
            pressure.allowed = min(pressure.allowed, len(self._in_flight))
            pressure.step = 1
            gap = pressure.gap * 2 if place.is_probe else pressure.gap
            pressure.gap = max(retries.shortest_wait, min(gap, retries.longest_wait, LONGEST_GAP))
            # Jitter keeps several programs that share a key from coming back at the same instant.
            wait = pressure.gap * random.uniform(0.75, 1.0)
            if error.retry_after is not None:
                place.not_before = now + error.retry_after
                if alone:  # The limit is not on calls at once, so it holds for every call to this model.
                    pressure.closed_until[place.model] = place.not_before
                    # A short wait is believed once. A server that keeps naming one would be flooded.
                    if not pressure.strikes:
                        wait = min(wait, error.retry_after)
            pressure.next_probe = now + wait
            if alone:
                pressure.strikes += 1
            idle = now - self._last_through
            if alone and idle > FULL_REFILL * retries.shortest_wait and self._may_hold_up_others(place):
                place.stands_aside = True
            elif pressure.strikes >= retries.attempts and idle > PATIENCE * retries.shortest_wait:
                self._give_up(place, error)
            self._join(place)
            return wait if error.retry_after is None else error.retry_after

    def tokens_a_minute(self, model: str) -> int:
        """The model's limit on prompts as its headers last told it, or 0."""
        allowance = self._allowances[model].get("tokens")
        return int(allowance.size) if allowance else 0

    def _may_hold_up_others(self, place: Place) -> bool:
        """Whether a much smaller call waits behind this one, and might get through where this one does not.

        This call's whole prompt is counted, because a cache that has lapsed may be why it is refused.
        """
        behind = (each for each in self._line if each.model == place.model and not each.stands_aside)
        return not place.stands_aside and any(2 * each.fresh_tokens < place.tokens for each in behind)

    def _give_up(self, place: Place, error: RateLimitError) -> None:
        message = f"{error} The limit has not lifted. "
        message += "No work is lost: go on later, shorten the conversation with /compact, or choose another model."
        for waiting in self._line:
            if waiting.model == place.model:
                waiting.failure = RateLimitError(message)
        self._pressure.strikes = 0
        raise RateLimitError(message, retry_after=error.retry_after) from error

    def _join(self, place: Place) -> None:
        if place not in self._line:
            self._line.append(place)
            self._line.sort(key=lambda each: (each.stands_aside, not each.is_lead, each.number))

    def _admit(self, place: Place) -> float:
        """Send the call off and return 0, or return the seconds after which to look again."""
        with self._lock:
            if place.failure:
                raise place.failure
            self._join(place)
            now, pressure = time.monotonic(), self._pressure
            if (seconds := self._ready_at(place) - now) > 0:
                return seconds
            if self._is_behind_another(place, now):
                return math.inf
            allowances = self._allowances[place.model]
            waits = [allowance.seconds_until(place.needs(kind), now) for kind, allowance in allowances.items()]
            place.is_probe = len(self._in_flight) >= pressure.allowed
            if place.is_probe:
                waits.append(pressure.next_probe - now)
            if (seconds := max(waits, default=0.0)) > 0:
                return seconds
            with self._changing():
                if place.is_probe:
                    pressure.next_probe = now + pressure.gap
                for kind, allowance in allowances.items():
                    allowance.take(place.needs(kind), now)
                self._line.remove(place)
                self._in_flight.add(place)
                place.counted_by_server = False
            return 0

    def _ready_at(self, place: Place) -> float:
        return max(place.not_before, self._pressure.closed_until.get(place.model, 0.0))

    def _is_behind_another(self, place: Place, now: float) -> bool:
        """A call that must still wait for its `Retry-After` holds nobody up, unless it is the lead's."""
        for ahead in self._line[: self._line.index(place)]:
            same_model = ahead.model == place.model
            if ahead.is_lead and same_model and not place.is_lead:
                return True
            # Allowances are each model's own, so calls to different models compete only for room in flight.
            if self._ready_at(ahead) <= now and (same_model or len(self._in_flight) + 1 >= self._pressure.allowed):
                return True
        return False

    @contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            with self._lock:
                self._version += 1
                yield
        finally:
            self._changed.notify()


_limiters: weakref.WeakValueDictionary[tuple[str, str | None], Limiter] = weakref.WeakValueDictionary()
_limiters_lock = threading.Lock()


def limiter_for(provider: str, address: str | None) -> Limiter:
    """The limiter that every backend for this provider and address shares, for as long as one of them exists."""
    with _limiters_lock:
        return _limiters.setdefault((provider, address), Limiter())


def _allowances_in(headers: Mapping[str, str]) -> dict[str, _Allowance]:
    found = {}
    for kind, patterns in _HEADERS.items():
        for pattern in patterns:
            size, level, reset = (headers.get(pattern.format(part), "") for part in ("limit", "remaining", "reset"))
            if size.isdecimal() and level.isdecimal() and int(size):
                # Where the headers leave the rate in doubt, err on the quick side: a refusal will correct that.
                seconds = _seconds_until(reset)
                refill = max(int(size) / 60, (int(size) - int(level)) / seconds if seconds > 0 else 0)
                found[kind] = _Allowance(int(size), int(level), refill, time.monotonic())
    return found


def _seconds_until(reset: str) -> float:
    """OpenAI writes a duration such as `1m30s`, and Anthropic a time."""
    if "T" not in reset:
        return sum(float(number) * _UNITS[unit] for number, unit in re.findall(r"(\d+(?:\.\d+)?)(ms|[smh]?)", reset))
    try:
        return datetime.fromisoformat(reset).timestamp() - time.time()
    except ValueError:
        return 0.0
