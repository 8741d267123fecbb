"""Which likely secrets a git command would print from the working files, although it names none."""

import re
from collections.abc import Sequence
from pathlib import Path

from bandstand.runtime.workspace.boundary import looks_secret
from bandstand.runtime.workspace.confining.careful import ask_git, fields

_SUMMARY = re.compile(r"--(stat(=.*)?|numstat|shortstat|name-only|name-status|summary|quiet)")
# These choose what is compared.
_SIDES = ("--", "--cached", "--staged", "--merge-base")
# These are known to take no separate value, so a word after one is a revision or a path.
_SWITCH = re.compile(r"-[puwbRMC]|-U\d+|--(patch|no-[\w-]+|color|word-diff|check|exit-code)|--[\w-]+=.*")


def secret_in_diff(arguments: Sequence[str], folder: Path) -> str:
    """The first such file, for the arguments of `git` when it runs in this folder."""
    subcommand, *rest = arguments or [""]
    if subcommand == "status" and any(re.fullmatch(r"-[^-]*v.*|--v.*", each) for each in rest):
        comparisons: list[list[str] | None] = [[], ["--cached"]]
    elif subcommand == "diff" and not _only_sums_up(rest):
        comparisons = [_comparison(rest)]
    elif subcommand == "grep":
        comparisons = [None]
    else:
        return ""
    for words in comparisons:
        names = None if words is None else ask_git(folder, "diff", "--name-only", "--no-renames", "-z", *words)
        if names is None:  # What it would compare is not plain, so any tracked file may show.
            names = ask_git(folder, "ls-files", "-z", "--full-name", ":/")
        if secret := next(filter(looks_secret, fields(names)), ""):
            return secret
    return ""


def _only_sums_up(arguments: list[str]) -> bool:
    before_paths = arguments[: arguments.index("--")] if "--" in arguments else arguments
    flags = [each for each in before_paths if each.startswith("-") and each not in _SIDES]
    return bool(flags) and all(map(_SUMMARY.fullmatch, flags))


def _comparison(arguments: list[str]) -> list[str] | None:
    """The revisions and paths, without the flags that shape the output. None if they cannot be told apart."""
    words: list[str] = []
    may_be_value = False
    for at, argument in enumerate(arguments):
        if argument.startswith("-") and argument not in _SIDES:
            may_be_value = not _SWITCH.fullmatch(argument) and not _SUMMARY.fullmatch(argument)
        elif may_be_value:
            return None
        elif argument == "--":
            return [*words, *arguments[at:]]
        else:
            words.append(argument)
    return words
