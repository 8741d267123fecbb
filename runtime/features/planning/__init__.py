"""The todo list, and questions to the user."""
