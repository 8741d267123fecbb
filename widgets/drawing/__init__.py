"""Turning text, Markdown, code and diffs into styled lines. Nothing here parses markup."""
