"""One task for a model, from a script: with MCP services, the caller's own tools and the shared notes."""

from bandstand.runtime.agent_call.call import AgentCall
from bandstand.runtime.agent_call.result import AgentResult
from bandstand.runtime.features.notes.shared import read_shared_notes, write_shared_note

__all__ = ["AgentCall", "AgentResult", "read_shared_notes", "write_shared_note"]
