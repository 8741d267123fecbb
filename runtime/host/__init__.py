"""Serves a `Client`. Today that is in the same process as the screen."""
