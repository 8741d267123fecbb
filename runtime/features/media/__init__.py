"""Companion models that examine or make pictures, sound and video."""
