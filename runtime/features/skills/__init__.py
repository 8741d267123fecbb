"""Skills, as the model and the user call them up."""
