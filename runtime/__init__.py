"""Bandstand without a screen. Names load when first used, so that importing this package costs nothing."""

from typing import TYPE_CHECKING

from bandstand.runtime.base.lazy import lazy_names

if TYPE_CHECKING:
    from bandstand.runtime.agent_call import AgentCall as AgentCall
    from bandstand.runtime.agent_call import AgentResult as AgentResult
    from bandstand.runtime.api.commands.turns import Answer as Answer
    from bandstand.runtime.api.options import Options as Options
    from bandstand.runtime.base.version import __version__ as __version__
    from bandstand.runtime.conversation import Conversation as Conversation
    from bandstand.runtime.conversation import TurnResult as TurnResult
    from bandstand.runtime.features.notes.shared import read_shared_notes as read_shared_notes
    from bandstand.runtime.features.notes.shared import write_shared_note as write_shared_note
    from bandstand.runtime.invocation.ambient import ConfigOverride as ConfigOverride
    from bandstand.runtime.invocation.ambient import configure as configure
    from bandstand.runtime.invocation.ambient import get_config as get_config
    from bandstand.runtime.invocation.ambient import scope as scope
    from bandstand.runtime.invocation.calling import ainvoke as ainvoke
    from bandstand.runtime.invocation.calling import invoke as invoke
    from bandstand.runtime.repl.descriptions import describe as describe

_HOMES = {
    "AgentCall": ".agent_call",
    "AgentResult": ".agent_call",
    "Answer": ".api.commands.turns",
    "Conversation": ".conversation",
    "Options": ".api.options",
    "TurnResult": ".conversation",
    "ConfigOverride": ".invocation.ambient",
    "configure": ".invocation.ambient",
    "get_config": ".invocation.ambient",
    "describe": ".repl.descriptions",
    "scope": ".invocation.ambient",
    "ainvoke": ".invocation.calling",
    "invoke": ".invocation.calling",
    "read_shared_notes": ".features.notes.shared",
    "write_shared_note": ".features.notes.shared",
}
__all__ = list(_HOMES)
__getattr__ = lazy_names(
    __name__,
    _HOMES | {"__version__": ".base.version"},
    submodules=("exceptions", "hooks", "llm", "protocol", "repl", "updates"),
)
