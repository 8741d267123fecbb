"""Every command of the engine and the host, by subject. A feature declares its own in its folder's `commands.py`.

The modules are apart so that the screen loads only the few that it needs before its first frame.
"""
