"""The system's limit on open files, which connections and pipes count against."""

import errno
import resource
from contextlib import suppress

# What the program needs whatever the size of its team: the terminal, logs, MCP servers and checkpoints.
RESERVED_FILES = 64
# A working subagent has a connection to its model, and may have the pipes of a command too.
FILES_A_SUBAGENT = 4


def open_file_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def room_for_subagents(wanted: int) -> int:
    """How many of them can work at once. The limit is raised first, as far as is needed and allowed."""
    needed = RESERVED_FILES + FILES_A_SUBAGENT * wanted
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    with suppress(OSError, ValueError):  # macOS has a ceiling below the hard limit that it reports.
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (needed if hard == resource.RLIM_INFINITY else min(needed, hard), hard)
        )
    return max(1, (open_file_limit() - RESERVED_FILES) // FILES_A_SUBAGENT)


def is_out_of_files(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)
