"""`run_code`, and the subagents that its code starts."""
