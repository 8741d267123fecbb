"""Slash commands that stand for a written brief."""
