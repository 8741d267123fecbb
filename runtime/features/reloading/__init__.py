"""Noticing edits to the user's files as they happen."""
