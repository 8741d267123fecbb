"""What an agent is made of: its file, persona, skills, instructions and memory."""
