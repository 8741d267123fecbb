"""An open conversation: its wiring, its turns, its journal and its budget."""
