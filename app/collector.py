"""When garbage is collected. A collection holds up every thread, so a key pressed then waits for it.

Only the thresholds are set here. `gc.disable` is left to litellm's loader, whose import may outlast the launch.
"""

import gc


def pause_collections() -> None:
    """Launch makes no garbage worth collecting."""
    gc.set_threshold(0)


def resume_collections() -> None:
    # The young collections are kept small, and the full ones rare. Only a full one frees Textual's old strips,
    # which refer to themselves, so making them rarer still would cost megabytes.
    gc.set_threshold(2000, 1, 25)
