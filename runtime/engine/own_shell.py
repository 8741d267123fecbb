"""Running a `!command` in the user's own shell, when it names one of their aliases or functions."""

import os
import re
import shlex
import shutil
from pathlib import Path

_NOT_FOUND = 127
_FIRST_WORDS = re.compile(r"(?:^|[;&|]\s+|\n)\s*(?:\w+=\S*\s+)*([\w.:+-]+)(?=[\s;]|$)")
_BUILT_IN = "cd echo exit export set unset source . : for do done if then else elif fi while until case esac exec trap"
_BUILT_IN += " wait read eval time ulimit umask command type pushd popd"


def in_own_shell(command: str) -> str:
    """The bash command that runs it. A start-up file can be slow, so one is read only for a word that is no program."""
    shell = os.environ.get("SHELL", "")
    words = (word for word in _FIRST_WORDS.findall(command) if word not in _BUILT_IN.split())
    if not (unknown := next((word for word in words if not shutil.which(word)), "")):
        return command
    name = Path(shell).name
    if not shutil.which(shell):
        run, why = f"bash -c {shlex.quote(command)}", "$SHELL names no shell in which to look for an alias"
    else:
        why = f"an interactive {name} knows no alias or function of that name"
        if name in ("bash", "zsh"):
            # Only the command is heard: not the start-up file, nor the shell's complaint that it has no terminal.
            script = 'exec >&9 2>&9 9>&-; eval "set --; $1"'
            run = f"{shlex.join([shell, '-i', '-c', script, name, command])} 9>&1 >/dev/null 2>&1"
        else:
            run = shlex.join([shell, "-i", "-c", command])
    advice = shlex.quote(f"{unknown} is not a program on the PATH, and {why}.")
    return f"{run}; status=$?; [ $status = {_NOT_FOUND} ] && echo {advice}; exit $status"
