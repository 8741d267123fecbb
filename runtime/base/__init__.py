"""Small pieces with no knowledge of agents: folders, files, text, secrets, threads."""
