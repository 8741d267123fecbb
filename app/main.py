"""Where the `bandstand` command starts."""

import os
import sys

from bandstand.app.cli_names import COMMANDS


def main() -> None:
    opens_chat = COMMANDS.keys().isdisjoint(sys.argv[1:2])
    if opens_chat and all(map(os.isatty, (0, 1, 2))):
        from bandstand.app.supervisor import fork_chat

        # The parent keeps whatever is loaded by now for as long as the chat runs, so this comes before the rest.
        fork_chat()
    from bandstand.app import cli

    cli.main()
