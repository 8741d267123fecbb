"""What the slash commands do. `command_list.py` names them, and each module loads when it is first used."""
