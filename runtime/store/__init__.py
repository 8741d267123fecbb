"""What is kept on disk: conversations, the spend ledger and checkpoints."""
