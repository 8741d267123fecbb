"""How a function becomes a tool, and the built-in tools for files and commands."""
