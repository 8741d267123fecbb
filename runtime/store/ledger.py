"""The spend of all conversations, a file a month. It outlives deleted conversations and counts forks once."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from bandstand.runtime.api.updates import LEAD, Spent
from bandstand.runtime.base import jsonl
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home
from bandstand.runtime.exceptions import StoreError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.llm.messages import new_id
from bandstand.runtime.llm.responses import LLMResponse
from bandstand.runtime.store.log import parse_update

# How often the estimates for calls in flight are written, in seconds. Each estimate covers the time until the next.
HEARTBEAT = 1.0

log = logging.getLogger(__name__)


@frozen
class Charge:
    """What one model call cost, and whose it was."""

    spent: Spent
    conversation: str
    agent_name: str

    def encoded(self) -> bytes:
        return jsonl.encode({**self.spent.to_json(), "conversation": self.conversation, "agent_name": self.agent_name})


def record_spend(home: Home, entry: Charge) -> None:
    path = home.data / "spend" / f"{time.strftime('%Y-%m', time.gmtime(entry.spent.at))}.jsonl"
    jsonl.append(path, entry.encoded(), "spend")


def read_spend(home: Home, since: float = 0.0) -> Iterator[Charge]:
    """What was spent, and then the estimates for calls that are in flight or were so at a crash."""
    first_month = time.strftime("%Y-%m", time.gmtime(max(since, 0)))
    unsettled = {entry.spent.call: entry for path in in_flight_files(home).values() for entry in read_in_flight(path)}
    for path in sorted((home.data / "spend").glob("*.jsonl")):
        if path.stem < first_month:
            continue
        for entry in _entries(path):
            unsettled.pop(entry.spent.call, None)
            if entry.spent.at >= since:
                yield entry
    yield from (entry for entry in unsettled.values() if entry.spent.at >= since)


def _entries(path: Path) -> Iterator[Charge]:
    for record in jsonl.read(path).records:
        if isinstance(spent := parse_update(record), Spent):
            yield Charge(spent, str(record.get("conversation", "")), str(record.get("agent_name", "")))


def in_flight_files(home: Home) -> dict[str, Path]:
    """The files of estimates, by the name of the conversation's folder."""
    return {path.stem: path for path in (home.data / "spend" / "in-flight").glob("*.jsonl")}


def read_in_flight(path: Path) -> list[Charge]:
    try:
        return list(_entries(path))
    except StoreError:  # The last call has just ended, and the file is gone.
        return []


class CallsInFlight:
    """Keeps a file of what the calls in flight have cost so far, so that they count if the process is killed."""

    def __init__(self, home: Home, name: str) -> None:
        self.path = home.data / "spend" / "in-flight" / f"{name}.jsonl"
        self._estimates: dict[str, Callable[[], Charge]] = {}
        self._next_write: asyncio.Handle | None = None

    def add(self, call: str, estimate: Callable[[], Charge]) -> None:
        self._estimates[call] = estimate
        # The write waits for the loop's next pass, so that calls which start together need only one.
        self._cancel_write()
        self._next_write = asyncio.get_running_loop().call_soon(self.write)

    def remove(self, call: str) -> None:
        """A call that was billed may stay in the file until the next write, since readers skip the settled calls."""
        if self._estimates.pop(call, None) and not self._estimates:
            self.write()

    def write(self) -> None:
        self._cancel_write()
        draft = self.path.with_suffix(".draft")
        with suppress(OSError):  # A full disk is reported when the call's real cost cannot be saved.
            draft.unlink(missing_ok=True)
            if not self._estimates:
                self.path.unlink(missing_ok=True)
                return
            self._next_write = asyncio.get_running_loop().call_later(HEARTBEAT, self.write)
            jsonl.append(draft, b"".join(estimate().encoded() for estimate in self._estimates.values()), "spend")
            os.replace(draft, self.path)

    def _cancel_write(self) -> None:
        if self._next_write:
            self._next_write.cancel()
            self._next_write = None


class Accounting(Hook):
    """Puts a run's model calls in the ledger. A conversation's subclass also puts them in its own log."""

    def __init__(self, home: Home, agent_name: str, in_flight: CallsInFlight | None = None) -> None:
        self._home, self._agent_name = home, agent_name
        self._in_flight = in_flight or CallsInFlight(home, f"run-{new_id()}")
        # The name of the attempt in flight, for the run and for each of its side calls.
        self._calls: dict[str, str] = {}

    def entry(self, event: ev.LLMQueryEvent, response: LLMResponse, call: str) -> Charge:
        usage = response.usage
        spent = Spent(
            agent=LEAD,
            model=event.model,
            cost=response.cost,
            prompt_tokens=usage.prompt_tokens,
            completion_tokens=usage.completion_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            cache_saving=event.config.llm.info.cache_saving(usage),
            estimated=usage.estimated,
            purpose=event.run.purpose,
            call=call,
        )
        return Charge(spent, conversation="", agent_name=self._agent_name)

    def record(self, entry: Charge) -> None:
        if not entry.spent.call:  # A hook supplied the reply, as in a replay, so no provider was paid.
            return
        try:
            record_spend(self._home, entry)
        except OSError as error:  # The answer has been paid for, and must reach the caller.
            log.warning("A model call was left out of the ledger: %s", error)

    def on_llm_query_progress(self, event: ev.LLMQueryProgress) -> None:
        if cost_if_lost := event.cost_if_lost:
            call = self._calls[event.invoke_id] = new_id()
            self._in_flight.add(call, lambda: self.entry(event, cost_if_lost(HEARTBEAT), call))

    async def on_llm_query_retry(self, event: ev.LLMQueryRetry) -> None:
        self._settle(event, event.partial)

    async def on_llm_query_exit(self, event: ev.LLMQueryExit) -> None:
        self._settle(event, event.billed)

    def _settle(self, event: ev.LLMQueryEvent, billed: LLMResponse | None) -> None:
        call = self._calls.pop(event.invoke_id, "")
        if billed:
            self.record(self.entry(event, billed, call))
        self._in_flight.remove(call)
