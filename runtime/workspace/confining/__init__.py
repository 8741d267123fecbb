"""The parts of the sandbox: what a command sees, what is guarded from it, and what is put right after it."""
