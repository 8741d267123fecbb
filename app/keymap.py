"""The key bindings, and the user's changes to them."""

from collections.abc import Iterable

from textual.binding import Binding
from textual.dom import DOMNode

from bandstand.runtime.base.text import suggestion

Bindings = dict[str, tuple[str, Binding]]


def bindings_by_id(owners: Iterable[type[DOMNode]]) -> Bindings:
    """Every binding that `keymap` can change, with the title of its group."""
    return {
        binding.id: (owner.BINDING_GROUP_TITLE or "", binding)
        for owner in owners
        for binding in vars(owner)["BINDINGS"]
    }


def checked_keymap(given: object, bindings: Bindings) -> tuple[dict[str, str], list[str]]:
    """The usable part of the `keymap` setting, and what is wrong with the rest."""
    if not isinstance(given, dict):
        return {}, []
    keymap, problems = {}, []
    for name, keys in given.items():
        typed_while_writing = name.startswith(("chat.", "composer.", "edit."))
        if name not in bindings:
            problems.append(f'keymap: there is no binding "{name}".{suggestion(name, bindings)}')
        elif not isinstance(keys, str) or not all(key.strip() for key in keys.split(",")):
            problems.append(f'keymap: "{name}" needs keys, such as "ctrl+k".')
        elif typed_while_writing and any(_is_typing(name, key.strip()) for key in keys.split(",")):
            problems.append(f'keymap: "{name}" cannot use "{keys}", which ordinary typing would trigger.')
        else:
            keymap[name] = keys.replace(" ", "")
    return keymap, problems


def _is_typing(name: str, key: str) -> bool:
    answers_by_accident = key in ("enter", "shift+enter", "backspace") and name in ("chat.approve", "chat.deny")
    return answers_by_accident or len(key.removeprefix("shift+")) == 1 or key == "space"
