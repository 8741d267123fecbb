"""Noticing a failure that a pipe hides: `pytest | tail` exits with the status of `tail`."""

import re
import shutil

# A command that ends by piping into programs which only trim or copy what they are given.
_ENDS_IN_A_VIEWER = re.compile(r"(?<![|\\])\|&? *(?:tail|head|tee|cat)(?: [\w ./=+-]{0,200})?\Z")
# It keeps the command's own exit status. 141 and Python's 120 only say that the reader left early, as `head` does.
_REPORT = """
set -- "$?" "${PIPESTATUS[@]}"
case $1,$2 in 0,0 | 0,120 | 0,141) ;; 0,*) printf '\\n[exit code %s before the pipe]' "$2" ;; esac
exit "$1\""""
_REPORTED = re.compile(r"\n*\[exit code (\d+) before the pipe\]\Z")


def watching_the_pipe(command: str) -> str:
    """The command, made to say afterwards if the first program of its last pipe failed."""
    # After a here-document that was never closed, more lines would become part of it.
    if "<<" not in command and _ENDS_IN_A_VIEWER.search(command.rstrip()[-300:]) and shutil.which("bash"):
        return command.rstrip() + _REPORT
    return command


def hidden_failure(output: str) -> str:
    """A few words on the failure that the output of a watched command ends by reporting, or nothing."""
    report = _REPORTED.search(output[-60:])
    return f"exit {report[1]} before the pipe" if report else ""
