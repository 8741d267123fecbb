"""What a command line plainly runs, reads, writes and searches. It catches slips, and proves nothing."""

import glob
import os
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path

from bandstand.runtime.approvals import programs
from bandstand.runtime.approvals.shell_rules import MAX_FOLDERS, MAX_GLOB_MATCHES
from bandstand.runtime.approvals.shell_syntax import Script, Simple, Word
from bandstand.runtime.base.walk import every_file, list_files

# An argument of one of these counts as a file that is read.
_SHOW_FILES = frozenset({"cat", "head", "tail", "sed", "awk", "grep", "rg", "less", "more", "nl", "cut", "sort", "jq"})
_GIT_OPTIONS_WITH_A_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")


class CommandReach:
    """Follows a line's commands in order, with each `cd`, and collects what they name."""

    def __init__(self, script: Script, folder: Path) -> None:
        # Each command without a path to its program, and without git's own options.
        self.plain_commands: list[str] = []
        self.reads: list[Path] = []
        # Every folder that the shell has been in, the latest last. A subshell may have taken it back to any of them.
        self._folders = [folder]
        # Each folder that is searched, with the program and its arguments.
        self._searches: list[tuple[Path, str, list[str]]] = []
        for simple in script.commands:
            self._follow(simple)
        self.reads += filter(os.path.lexists, _paths(script.reads, self._folders))
        self.writes = list(_paths(script.writes, self._folders))

    def searched(self) -> Iterator[tuple[Path, list[str]]]:
        """Each folder that is searched, with the files in it that the program would open."""
        for folder, program, arguments in self._searches:
            opens_ignored = program == "grep" or any(each.startswith(("-u", "--no-ignore")) for each in arguments)
            names = every_file(folder) if opens_ignored else list_files(folder)
            if programs.skips_hidden_files(program, arguments):
                names = [name for name in names if "/." not in f"/{name}"]
            yield folder, names

    def _follow(self, simple: Simple) -> None:
        first, *rest = simple.words[programs.unwrap([word.text for word in simple.words])[0] :]
        program, folder = (first.text or "").rpartition("/")[2], self._folders[-1]
        while program == "git" and rest and (option := rest[0].text or "").startswith("-"):
            if option == "-C":
                folder = next(_paths(rest[1:2], [folder]), folder)
            rest = rest[2 if option in _GIT_OPTIONS_WITH_A_VALUE else 1 :]
        arguments = [word.text or "" for word in rest]
        self.plain_commands.append(" ".join([program, *arguments]))
        if program == "cd" and len(self._folders) <= MAX_FOLDERS:
            self._folders += filter(os.path.isdir, _paths(rest[-1:], [folder]))
        elif program in _SHOW_FILES:
            self.reads += filter(os.path.lexists, _paths(rest, self._folders))
        if program == "git" and arguments[:1] == ["grep"]:
            searched = _named_after_pattern(rest[1:], folder) or [folder]
        elif program in ("grep", "rg") and programs.searches_folders(program, arguments):
            searched = _named_after_pattern(rest, folder) or ([] if simple.is_piped_into else [folder])
        else:
            return
        self.reads += filter(os.path.isfile, searched)
        self._searches += [(each, program, arguments) for each in searched if os.path.isdir(each)]


def _named_after_pattern(words: list[Word], folder: Path) -> list[Path]:
    """The files and folders that a search is given. Its pattern may happen to be the name of one."""
    patterns = [at + 1 for at, (flag, _) in enumerate(pairwise(words)) if flag.text in ("-e", "--regexp")]
    operands = [at for at, word in enumerate(words) if not (word.text or "").startswith("-")]
    named = [words[at] for at in operands if at not in (patterns or operands[:1])]
    return list(filter(os.path.lexists, _paths(named, [folder])))


def _paths(words: Iterable[Word], folders: list[Path]) -> Iterator[Path]:
    """Where the words, and the files that their patterns match, lead from each of the folders."""
    for word in words:
        for folder in folders if word.text else ():
            matched = islice(glob.iglob(word.pattern, root_dir=folder), MAX_GLOB_MATCHES) if word.pattern else ()
            for name in (word.text or "", *matched):
                yield Path(os.path.realpath(folder / os.path.expanduser(name)))
