"""Goals: work that goes on until a check passes."""
