"""What an agent remembers from one conversation to the next."""
