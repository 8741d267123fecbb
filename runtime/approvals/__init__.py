"""Deciding what may run without asking, asking about the rest, and confining commands."""
