"""The parts of the screen. They take data and post messages, and do no I/O."""
