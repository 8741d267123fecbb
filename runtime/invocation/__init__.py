"""`invoke`: an agent that writes Python, called like a function."""
