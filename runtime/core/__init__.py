"""The one agent loop, and the dispatch of its events to hooks."""
