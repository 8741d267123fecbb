"""Hooks that record runs: logs, traces, spans and rollouts. They are imported from `hooks`."""
