"""Whether rules cover a command line, and which rules would."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from bandstand.runtime.approvals import programs
from bandstand.runtime.approvals.git_diffs import secret_in_diff
from bandstand.runtime.approvals.shell_syntax import Simple, Word, parse
from bandstand.runtime.base.home import repository_root, short_path
from bandstand.runtime.workspace.boundary import Boundary, looks_secret, real_paths, secrets_under

MAX_GLOB_MATCHES = 2000
MAX_FOLDERS = 16
# How far into an argument such as `-abcFILE` a value is looked for.
MAX_JOINED_FLAGS = 40
_READERS = [prefix.split() for prefix in programs.READ_ONLY]


@dataclass
class Coverage:
    """How far the rules cover one command line."""

    # Why no rule for a command's start can cover this line.
    objection: str = ""
    # The commands that lack a rule, and for each the start that a rule could name (None where that is too wide).
    uncovered: dict[str, str | None] = field(default_factory=dict)

    @property
    def covered(self) -> bool:
        return not self.objection and not self.uncovered


class _ObjectionError(Exception):
    """Ends the judging with the reason why no rule for a command's start can cover the line."""


def coverage(
    command: str, folder: Path, boundary: Boundary, prefixes: Sequence[str] = (), *, leaves_sandbox: bool = False
) -> Coverage:
    script = parse(command)
    if script.problem or not script.commands:
        return Coverage(script.problem or "it holds no command")
    allowed = [*_READERS, *filter(None, map(_split, prefixes))]
    judge = _Judge(folder, boundary, allowed, leaves_sandbox)
    try:
        if script.writes:
            raise _ObjectionError(f"it writes to {script.writes[0].text or 'a computed path'}")
        if why := boundary.why_not_read(folder):
            raise _ObjectionError(f"it runs in {short_path(folder)}, and {why}")
        for simple in script.commands:
            judge.check_command(simple)
        for word in script.reads:
            for text in judge.expanded([word], "a redirect"):
                if text.startswith("/dev/"):  # Bash opens a connection for /dev/tcp.
                    raise _ObjectionError(f"it reads from {text}")
                judge.check_path(text)
    except _ObjectionError as objection:
        return Coverage(str(objection))
    except (OSError, ValueError, RuntimeError):
        return Coverage("it names a path that cannot be followed")
    return Coverage(uncovered=judge.uncovered)


def only_reads(command: str) -> bool:
    """Whether it surely changes nothing, so that it may run beside others and needs no checkpoint."""
    script = parse(command)
    for simple in script.commands:
        words = [word.text for word in simple.words if word.text is not None]
        if simple.assigned or len(words) < len(simple.words) or not _matches(words, _READERS):
            return False
        if programs.risky_argument(words[0], words[1:]):
            return False
    return not script.problem and not script.writes


def _split(prefix: str) -> list[str]:
    try:
        return shlex.split(prefix)
    except ValueError:
        return []


def _matches(words: Sequence[str | None], prefixes: Sequence[list[str]]) -> bool:
    return any(list(words[: len(prefix)]) == prefix for prefix in prefixes)


class _Judge:
    """Checks a line's commands in order. It raises at the first objection, and notes the commands that lack a rule."""

    def __init__(self, folder: Path, boundary: Boundary, prefixes: list[list[str]], leaves_sandbox: bool) -> None:
        # Every folder that the shell may be in, since a `cd` may fail or be skipped.
        self.folders = [folder]
        self.boundary, self.prefixes, self.leaves_sandbox = boundary, prefixes, leaves_sandbox
        self.uncovered: dict[str, str | None] = {}

    def check_command(self, simple: Simple) -> None:
        start, assigned = programs.unwrap([None if word.pattern else word.text for word in simple.words])
        for name in (*simple.assigned, *assigned):
            if not programs.HARMLESS_VARIABLE.fullmatch(name):
                raise _ObjectionError(f"it sets {name}")
        first, *rest = simple.words[start:]
        if not first.text or first.pattern:
            raise _ObjectionError("the program's name is computed")
        program = first.text.rpartition("/")[2]
        folders = self.folders
        if program == "git":
            rest = self.follow_git_options(rest)
        words = [first.text, *(None if word.pattern else word.text for word in rest)]
        reader = _matches(words, _READERS) or programs.lists_refs(words)
        if not reader and not _matches(words, self.prefixes):
            texts = [word or "" for word in words]
            prefix = programs.broad_prefix(texts)
            self.uncovered[shlex.join(prefix or programs.known_as(texts))] = shlex.join(prefix) if prefix else None
        if first.text not in programs.INERT:
            self.check_arguments(program, rest, reader=reader)
        else:
            # It opens no file, but the shell lists folders for it.
            self.expanded([word for word in rest if word.pattern or word.may_become_pattern], program)
        if program == "git":  # Its -C does not move the shell.
            self.folders = folders

    def follow_git_options(self, words: list[Word]) -> list[Word]:
        """The words from the subcommand on. `-C FOLDER` is judged as a `cd` before the command would be."""
        while words and words[0].text in ("--no-pager", "-C"):
            if words[0].text == "-C":
                self.folders = list(self.folders)
                self.check_arguments("cd", words[1:2], reader=True)
                words = words[1:]
            words = words[1:]
        return words

    def check_arguments(self, program: str, words: list[Word], *, reader: bool) -> None:
        arguments = self.expanded(words, program)
        if risky := programs.risky_argument(program, arguments):
            raise _ObjectionError(f"{program} can write, run or follow things with {risky}")
        for argument in arguments:
            self.check_path(argument, writing=not reader and not argument.startswith("-"))
            for text in _flag_values(argument):
                # Only a value in the usual place, as in `--out=FILE` or `-oFILE`, is judged as a file to be written.
                in_usual_place = argument.endswith((f"={text}", argument[:2] + text))
                self.check_path(text, writing=not reader and in_usual_place)
        if program == "cd":
            self.follow_cd(arguments)
        elif program == "git":
            # Even `git status` runs what a repository's settings name, and a sandboxed command can make a repository.
            if reader and self.leaves_sandbox:
                raise _ObjectionError("git obeys settings that a sandboxed command can write")
            self.check_git(arguments)
        elif programs.searches_folders(program, arguments):
            self.check_search(program, arguments)

    def expanded(self, words: list[Word], owner: str) -> list[str]:
        """The words, and every file that their patterns match. `owner` names whose words they are in an objection."""
        found: list[str] = []
        for word in words:
            if word.text is None:
                raise _ObjectionError(f"an argument of {owner} is known only when it runs")
            # Before bash 5.2, a pattern that starts with a dot also matches `..`.
            if re.search(r"(^|/)\.\.?[*?\[]", word.pattern):
                raise _ObjectionError(f"{word.text} can match the parent folder")
            if word.pattern:
                for folder in self.folders:
                    self.check_listed_folders(word, folder)
                    found += islice(glob.iglob(word.pattern, root_dir=folder), MAX_GLOB_MATCHES + 1)
            if len(found) > MAX_GLOB_MATCHES:
                raise _ObjectionError(f"{word.text} matches too many files to judge")
            found.append(word.text)
        return found

    def check_listed_folders(self, word: Word, folder: Path) -> None:
        """Expanding a pattern reads the names in a folder for each part of it that has a wildcard."""
        parts = word.pattern.split("/")
        for at, part in enumerate(parts):
            if not re.search(r"[*?\[]", part):
                continue
            above = "".join(f"{each}/" for each in parts[:at]) or "."
            listed = list(islice(glob.iglob(above, root_dir=folder), MAX_GLOB_MATCHES + 1))
            if len(listed) > MAX_GLOB_MATCHES:
                raise _ObjectionError(f"{word.text} matches too many files to judge")
            for name in listed:
                if why := self.boundary.why_not_read((folder / name).resolve()):
                    raise _ObjectionError(f"it lists {name}, and {why}")

    def check_path(self, text: str, *, writing: bool = False) -> None:
        for folder in self.folders:
            # A reader's argument that names no file is a pattern or a number. Other programs may create it.
            if not writing and not os.path.lexists(folder / text):
                continue
            for path in real_paths(folder / text):
                why = self.boundary.why_not_write(path) if writing else self.boundary.why_not_read(path)
                if why:
                    raise _ObjectionError(f"it names {text}, and {why}")

    def follow_cd(self, arguments: list[str]) -> None:
        if len(arguments) != 1 or arguments[0].startswith("-") or len(self.folders) > MAX_FOLDERS:
            raise _ObjectionError("where its cd leads is not plain")
        # The shell folds `..` before following links, and the system after; both readings must be safe.
        for folder in list(self.folders):
            target = Path(os.path.normpath(folder / arguments[0]))
            if os.path.isdir(target) and (why := self.boundary.why_not_read(target.resolve())):
                raise _ObjectionError(f"it names {arguments[0]}, and {why}")
            self.folders += [target, (folder / arguments[0]).resolve()]
        self.folders = list(dict.fromkeys(self.folders))

    def check_git(self, arguments: list[str]) -> None:
        if secret := next((each for each in arguments if looks_secret(each.rpartition(":")[2])), None):
            raise _ObjectionError(f"it names {secret}, and it may hold secrets")
        # Git runs programs named in the settings of the repository that it finds, which a clone can smuggle in.
        for folder in self.folders:
            for each in (folder.resolve(), *folder.resolve().parents):
                if not each.is_relative_to(self.boundary.workspace):
                    break
                nested = each != self.boundary.workspace and os.path.lexists(each / ".git")
                if nested or _looks_like_bare_repository(each):
                    raise _ObjectionError(f"{short_path(each)} is another repository, with its own git settings")
        for folder in self.folders:
            if repository_root(folder.resolve()):
                if secret := secret_in_diff(arguments, folder):
                    raise _ObjectionError(f"git would show {secret}, which may hold secrets")
            elif arguments[:1] == ["diff"]:  # Outside a repository, it compares whole folders.
                for argument in arguments[1:]:
                    self.check_for_secrets("git", folder / argument, hidden_skipped=False)

    def check_search(self, program: str, arguments: list[str]) -> None:
        hidden_skipped = programs.skips_hidden_files(program, arguments)
        for folder in self.folders:
            named = [folder / each for each in arguments if each and os.path.exists(folder / each)]
            # With no path named, the whole folder is searched. The pattern or a flag's value may happen to be a
            # file's name, so a path counts as named only if it follows another operand and no flag can claim it.
            operands = [each for each in arguments if not each.startswith("-")]
            surely_named = len(operands) > 1 and arguments[-2:] == operands[-2:] and (folder / operands[-1]) in named
            surely_named &= not any(each.startswith("-") and not _is_switch(each) for each in arguments)
            roots = named if surely_named or program == "diff" else [folder, *named]
            for root in roots:
                self.check_for_secrets(program, root, hidden_skipped=hidden_skipped)

    def check_for_secrets(self, program: str, root: Path, *, hidden_skipped: bool) -> None:
        if not root.is_dir():
            return
        if program == "diff":
            raise _ObjectionError("diff follows the links in a folder")
        if (found := secrets_under(root)) is None:
            raise _ObjectionError(f"{program} would search more files than can be checked for secrets")
        found += [own for own in self.boundary.own_folders if own.is_relative_to(root.resolve())]
        for path in found:
            if not (hidden_skipped and _is_hidden(path, root)):
                raise _ObjectionError(f"{program} would read {short_path(path, root)}, which may hold secrets")


def _looks_like_bare_repository(folder: Path) -> bool:
    return (folder / "HEAD").exists() and not os.path.lexists(folder / ".git")


def _is_switch(flag: str) -> bool:
    """A search flag that takes no separate value."""
    return "=" in flag or set(flag[1:]) <= set("rnilwvcoFHhISsxP")


def _is_hidden(path: Path, root: Path) -> bool:
    return any(part.startswith(".") for part in os.path.relpath(path, root).split("/"))


def _flag_values(argument: str) -> Iterator[str]:
    """Any part of an argument that a flag could take as its value."""
    if "=" in argument:
        yield argument.partition("=")[2]
    if argument.startswith("-") and not argument.startswith("--"):
        yield from (argument[at:] for at in range(2, min(len(argument), MAX_JOINED_FLAGS)))
