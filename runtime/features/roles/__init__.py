"""The roles that a subagent can be given."""
