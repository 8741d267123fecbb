"""Plan mode: reading without changing, and a plan for the user to accept."""
