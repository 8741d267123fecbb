"""How the effects of several hooks become one change."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from bandstand.runtime.core.history import identified
from bandstand.runtime.exceptions import EffectConflictError, InvalidEffectError
from bandstand.runtime.hooks.effects import AddMessages, DropMessages
from bandstand.runtime.hooks.results import Continue, ExecResult, Raise, Return
from bandstand.runtime.llm.messages import ChatMessage

T = TypeVar("T")


def agreed(values: Sequence[T]) -> T:
    """The value that all hooks gave."""
    first, *rest = values
    for other in rest:
        try:
            same = other is first or bool(other == first)
        except ValueError:  # Arrays compare element by element.
            same = False
        if not same:
            raise EffectConflictError(f"Hooks disagree: one gave {first!r:.200} and another {other!r:.200}.")
    return first


def strongest(results: Sequence[ExecResult]) -> ExecResult:
    """Merge the results of several hooks: Raise beats Return, which beats Continue."""
    if raised := [result.exception for result in results if isinstance(result, Raise)]:
        return Raise(_together(raised))
    if returned := [result for result in results if isinstance(result, Return)]:
        return agreed(returned)
    going_on = [result for result in results if isinstance(result, Continue)]
    if len(going_on) < len(results):
        raise InvalidEffectError("An exec result must be a Continue, a Return or a Raise.")
    errors = [result.exception for result in going_on if result.exception]
    output = "\n".join(dict.fromkeys(result.output for result in going_on if result.output))
    return Continue(output, _together(errors) if errors else None)


def _together(errors: list[BaseException]) -> BaseException:
    errors = list(dict.fromkeys(errors))
    return errors[0] if len(errors) == 1 else BaseExceptionGroup("Several hooks objected", errors)


def name_changes(
    existing: Collection[str], drops: Iterable[Iterable[str]], adds: Iterable[Mapping[str, Any]]
) -> tuple[set[str], dict[str, Any]]:
    """The names to drop and the values to add, checked against what exists. Drops come first."""
    dropped = {name for names in drops for name in names}
    if missing := sorted(dropped.difference(existing)):
        raise InvalidEffectError(f"Cannot drop {', '.join(missing)}: no such name exists.")
    added: dict[str, Any] = {}
    for values in adds:
        for name, value in values.items():
            if name in existing and name not in dropped:
                raise InvalidEffectError(
                    f"Cannot add {name}: the name exists. Drop it in the same event to replace it."
                )
            added[name] = agreed([added[name], value]) if name in added else value
    return dropped, added


def edited_messages(
    messages: Sequence[ChatMessage], drops: Sequence[DropMessages], adds: Sequence[AddMessages]
) -> tuple[list[ChatMessage], list[ChatMessage]]:
    """The messages to send, and those to keep. Indices refer to the unedited list."""
    size = len(messages)

    def position(index: int, last: int) -> int:
        if not -size <= index <= last:
            raise InvalidEffectError(f"Message index {index} is outside the {size} messages.")
        return index + size if index < 0 else index

    dropped = [({position(index, size - 1) for index in drop.indices}, drop.persistent) for drop in drops]
    inserted: dict[int, list[tuple[ChatMessage, bool]]] = {}
    for add in sorted(adds, key=lambda add: add.sort_key):
        at = size if add.index is None else position(add.index, size)
        inserted.setdefault(at, []).extend((identified(message), add.persistent) for message in add.messages)

    def apply(*, transient_too: bool) -> list[ChatMessage]:
        gone = {at for indices, persistent in dropped if persistent or transient_too for at in indices}
        result = []
        for at in range(size + 1):
            result += [message for message, persistent in inserted.get(at, []) if persistent or transient_too]
            if at < size and at not in gone:
                result.append(messages[at])
        return result

    return apply(transient_too=True), apply(transient_too=False)
