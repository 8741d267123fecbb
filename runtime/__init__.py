"""Bandstand without a screen. Names load when first used, so that importing this package costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bandstand.runtime.agent_call import AgentCall as AgentCall
    from bandstand.runtime.agent_call import AgentResult as AgentResult
    from bandstand.runtime.approvals.requests import Answer as Answer
    from bandstand.runtime.conversation import Conversation as Conversation
    from bandstand.runtime.conversation import TurnResult as TurnResult
    from bandstand.runtime.invocation.ambient import ConfigOverride as ConfigOverride
    from bandstand.runtime.invocation.ambient import configure as configure
    from bandstand.runtime.invocation.ambient import scope as scope
    from bandstand.runtime.invocation.calling import ainvoke as ainvoke
    from bandstand.runtime.invocation.calling import invoke as invoke
    from bandstand.runtime.options import Options as Options
    from bandstand.runtime.store.notes import read_shared_notes as read_shared_notes
    from bandstand.runtime.store.notes import write_shared_note as write_shared_note

_HOMES = {
    "AgentCall": "agent_call",
    "AgentResult": "agent_call",
    "Answer": "approvals.requests",
    "Conversation": "conversation",
    "Options": "options",
    "TurnResult": "conversation",
    "ConfigOverride": "invocation.ambient",
    "configure": "invocation.ambient",
    "scope": "invocation.ambient",
    "ainvoke": "invocation.calling",
    "invoke": "invocation.calling",
    "read_shared_notes": "store.notes",
    "write_shared_note": "store.notes",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("exceptions", "hooks", "llm", "repl", "updates"):
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
