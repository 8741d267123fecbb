"""Shows an event to every hook, and gathers their effects."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from bandstand.runtime.base.executor import blocking
from bandstand.runtime.exceptions import InvalidEffectError
from bandstand.runtime.hooks import events as ev
from bandstand.runtime.hooks.base import Hook
from bandstand.runtime.hooks.effects import SUPPLIES, Abort, BlackboardWrite, Effect
from bandstand.runtime.hooks.results import Aborted, Completed, Failed

E = TypeVar("E", bound=Effect)


class Effects(list[Effect]):
    """The effects that all hooks returned for one event."""

    def of(self, kind: type[E]) -> list[E]:
        return [effect for effect in self if isinstance(effect, kind)]


@dataclass
class Span:
    """An open span. The block sets `result`; if it raises, `exit_effects` holds what the hooks returned at Exit."""

    result: Any = None
    exit_effects: Effects = field(default_factory=Effects)


class Dispatcher:
    """Delivers one run's events to its hooks."""

    def __init__(self, hooks: Sequence[Hook]) -> None:
        self.hooks = tuple(hooks)
        # The error with which hooks last aborted. Tools report other errors to the model, but must re-raise this one.
        self.abort: BaseException | None = None
        self._handlers: dict[str, list[tuple[Hook, Callable[[Any], Any]]]] = {}

    async def fire(self, event: ev.Event) -> Effects:
        """Show an event to every hook and return their effects. It raises if any hook aborted or failed."""
        effects = Effects()
        errors: list[BaseException] = []
        sending = event.handler.endswith("_send")
        for hook, handler in self._handlers_for(event.handler):
            if sending and hook.guards_work and (errors or any(isinstance(each, SUPPLIES) for each in effects)):
                continue
            try:
                reply = handler(event) if inspect.iscoroutinefunction(handler) else await blocking(handler, event)
                if inspect.isawaitable(reply):
                    reply = await reply
                returned = _checked(hook, event, reply)
            except Exception as error:  # A broken guard must not let the action through.
                errors.append(error)
            else:
                effects += returned
                errors += [effect.error for effect in returned if isinstance(effect, Abort)]
        event.run.blackboard.update((write.key, write.value) for write in effects.of(BlackboardWrite))
        if errors:
            self.abort = errors[0] if len(errors) == 1 else BaseExceptionGroup("Several hooks aborted the run", errors)
            raise self.abort
        return effects

    def observers(self, handler: str) -> list[Callable[[Any], Any]]:
        """The hooks' handlers of this name, for the events that have no effects and that `on_any` does not see."""
        return [getattr(hook, handler) for hook in self.hooks if _overrides(hook, handler)]

    @asynccontextmanager
    async def span(self, exit_event: Callable[[Any], ev.Event]) -> AsyncIterator[Span]:
        """Fires the Exit event however the block ends."""
        span = Span()
        try:
            yield span
        except BaseException as error:
            stopped = error is self.abort or isinstance(error, asyncio.CancelledError)
            span.exit_effects = await self._exit(exit_event(Aborted(error) if stopped else Failed(error)))
            raise
        await self._exit(exit_event(Completed(span.result)))

    async def _exit(self, event: ev.Event) -> Effects:
        # A cancellation that lands here must not keep the remaining hooks from releasing what they hold.
        firing = asyncio.ensure_future(self.fire(event))
        try:
            return await asyncio.shield(firing)
        except asyncio.CancelledError:
            await asyncio.wait([firing], timeout=2)
            raise

    def _handlers_for(self, name: str) -> list[tuple[Hook, Callable[[Any], Any]]]:
        if name not in self._handlers:
            hooks = sorted(self.hooks, key=lambda hook: hook.guards_work and name.endswith("_send"))
            self._handlers[name] = [
                (hook, getattr(hook, each)) for hook in hooks for each in (name, "on_any") if _overrides(hook, each)
            ]
        return self._handlers[name]


def _overrides(hook: Hook, name: str) -> bool:
    return getattr(getattr(hook, name), "__func__", None) is not getattr(Hook, name)


def _checked(hook: Hook, event: ev.Event, reply: object) -> list[Effect]:
    """A handler's reply as a list of effects. It raises if the event does not accept one of them."""
    effects = [reply] if isinstance(reply, Effect) else reply or []
    if not isinstance(effects, list | tuple):
        raise InvalidEffectError(f"{type(hook).__name__} must return a list of effects or nothing, not {reply!r:.80}.")
    accepted = event.accepts
    if isinstance(event, ev.LLMQueryExit) and not isinstance(event.outcome, Failed):
        accepted = ()
    for effect in effects:
        if not isinstance(effect, (*accepted, BlackboardWrite)):
            names = ", ".join(kind.__name__ for kind in (*accepted, BlackboardWrite))
            raise InvalidEffectError(
                f"{type(hook).__name__} returned {type(effect).__name__} at {type(event).__name__}, "
                f"which accepts only {names}."
            )
    return list(effects)
