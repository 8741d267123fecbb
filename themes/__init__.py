"""Colours: the built-in themes, users' own, and the stylesheet."""
