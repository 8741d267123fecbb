"""What a command line plainly runs, reads, writes and searches. It catches slips, and proves nothing."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from bandstand.runtime.approvals import programs
from bandstand.runtime.approvals.shell_rules import MAX_FOLDERS, MAX_GLOB_MATCHES
from bandstand.runtime.approvals.shell_syntax import Script, Simple, Word
from bandstand.runtime.base.walk import every_file, list_files

# An argument of one of these counts as a file that is read.
_SHOW_FILES = frozenset({"cat", "head", "tail", "sed", "awk", "less", "more", "nl", "cut", "sort", "jq"})
_GIT_OPTIONS_WITH_A_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")
_SEARCH_FLAGS_WITH_A_VALUE = frozenset(
    {"-e", "--regexp", "-f", "--file", "-A", "-B", "-C", "--context", "-m", "--max-count", "--max-depth"}
    | {"--include", "--exclude", "--exclude-dir", "-g", "--glob", "-t", "--type", "-T", "--type-not"}
)
_JOINED_PATTERN = re.compile(r"-[a-zA-Z]*[ef]")


class CommandReach:
    """Follows a line's commands in order, with each `cd`, and collects what they name."""

    def __init__(self, script: Script, folder: Path) -> None:
        # Each command without a path to its program, and without git's own options.
        self.plain_commands: list[str] = []
        self.reads: list[Path] = []
        # Every folder that the shell has been in, the latest last. A subshell may have taken it back to any of them.
        self._folders = [folder]
        # Each folder that is searched, and how.
        self._searches: list[tuple[Path, _Search]] = []
        for simple in script.commands:
            self._follow(simple)
        self.reads += filter(os.path.lexists, _paths(script.reads, self._folders))
        self.writes = list(_paths(script.writes, self._folders))

    def searched(self) -> Iterator[tuple[Path, list[str]]]:
        """Each folder that is searched, with the files in it that the program would open."""
        return ((folder, search.opens(folder)) for folder, search in self._searches)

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
        elif program in ("grep", "rg") or (program == "git" and arguments[:1] == ["grep"]):
            search = _Search(program, rest[1:] if program == "git" else rest)
            named = list(_paths(search.operands, [folder]))
            self.reads += filter(os.path.isfile, _paths(search.may_be_files, [*self._folders, folder]))
            if program == "git" or programs.searches_folders(program, arguments):
                roots = named if search.operands or simple.is_piped_into else [folder]
                self._searches += [(root, search) for root in roots if os.path.isdir(root)]


class _Search:
    """The arguments of `grep`, `rg` or `git grep`: the paths that follow the pattern, and the filters on files."""

    def __init__(self, program: str, words: list[Word]) -> None:
        self._program, self._arguments = program, [word.text or "" for word in words]
        self.operands: list[Word] = []
        # The operands and the files of patterns, and the pattern too where a flag such as `-eWORD` may have given it.
        self.may_be_files: list[Word] = []
        self._only: list[str] = []
        self._except: list[str] = []
        has_pattern, remaining = False, iter(words)
        for word in remaining:
            flag, joined, value = (word.text or "").partition("=")
            if flag in _SEARCH_FLAGS_WITH_A_VALUE:
                given = Word(value) if joined else next(remaining, word)
                self._filter(flag, given.text or "")
                self.may_be_files += [given] if flag in ("-f", "--file") else []
                has_pattern |= flag in ("-e", "--regexp", "-f", "--file")
            elif flag.startswith("-"):
                continue
            elif not has_pattern:
                has_pattern = True
                self.may_be_files += [word] if any(map(_JOINED_PATTERN.match, self._arguments)) else []
            elif program == "git" and "*" in flag and not word.pattern:
                self._only.append(flag)
            else:
                self.operands.append(word)
                self.may_be_files.append(word)

    def _filter(self, flag: str, value: str) -> None:
        if flag in ("-t", "--type"):
            self._only.append(f"*.{value}")
        elif flag in ("--exclude", "--exclude-dir") or (flag in ("-g", "--glob") and value.startswith("!")):
            self._except.append(value.strip("!/*") if "/" in value else value.removeprefix("!"))
        elif flag in ("--include", "-g", "--glob"):
            self._only.append(value.removeprefix("**/"))

    def opens(self, folder: Path) -> list[str]:
        """The files under a folder that it would open."""
        widened = any(each.startswith(("-u", "--no-ignore")) for each in self._arguments)
        names = every_file(folder) if self._program == "grep" or widened else list_files(folder)
        skipped = [*self._except, *([".*"] if programs.skips_hidden_files(self._program, self._arguments) else [])]

        def is_opened(name: str) -> bool:
            parts = name.split("/")
            is_wanted = not self._only or any(fnmatchcase(x, each) for each in self._only for x in (name, parts[-1]))
            return is_wanted and not any(fnmatchcase(part, each) for each in skipped for part in parts)

        return list(filter(is_opened, names))


def _paths(words: Iterable[Word], folders: list[Path]) -> Iterator[Path]:
    """Where the words, and the files that their patterns match, lead from each of the folders."""
    for word in words:
        for folder in folders if word.text else ():
            matched = islice(glob.iglob(word.pattern, root_dir=folder), MAX_GLOB_MATCHES) if word.pattern else ()
            for name in (word.text or "", *matched):
                yield Path(os.path.realpath(folder / os.path.expanduser(name)))
