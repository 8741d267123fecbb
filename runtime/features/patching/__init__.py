"""Changing files with patches, in the format that OpenAI's models are trained on."""
