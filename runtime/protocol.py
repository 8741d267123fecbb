"""The settings for what passes between the model and the REPL."""

from bandstand.runtime.repl.protocol import CodeOnlyProtocol, REPLHistoryEntry

__all__ = ["CodeOnlyProtocol", "REPLHistoryEntry"]
