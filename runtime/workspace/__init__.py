"""A folder that agents work in: its boundary, its sandbox, its checkpoints and its changes."""
