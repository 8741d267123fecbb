"""What an agent is told of where it works."""
