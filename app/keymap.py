"""The key bindings, and the user's changes to them."""

from textual.binding import Binding

from bandstand.runtime.base.text import suggestion


def bindings_by_id() -> dict[str, tuple[str, Binding]]:
    """Every binding that `keymap` can change, with the title of its group."""
    from bandstand.app.screens.chat import ChatScreen
    from bandstand.app.screens.find import FindField
    from bandstand.widgets.agent_list import AgentList
    from bandstand.widgets.card import Card
    from bandstand.widgets.composer import Composer
    from bandstand.widgets.editor import Editor
    from bandstand.widgets.transcript import Transcript

    return {
        binding.id: (owner.BINDING_GROUP_TITLE or "", binding)
        for owner in (ChatScreen, Composer, AgentList, Card, Transcript, FindField, Editor)
        for binding in vars(owner)["BINDINGS"]
    }


def checked_keymap(given: object) -> tuple[dict[str, str], list[str]]:
    """The usable part of the `keymap` setting, and what is wrong with the rest."""
    bindings, keymap, problems = bindings_by_id(), {}, []
    for name, keys in given.items() if isinstance(given, dict) else []:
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
    sends = key in ("enter", "shift+enter", "backspace") and name in ("chat.approve", "chat.deny")
    return sends or len(key.removeprefix("shift+")) == 1 or key == "space"
