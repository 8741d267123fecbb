"""What is known of particular programs: which only read, which flags write or run things, which wrap others."""

import re
from collections.abc import Sequence

# They run without asking, held to the same path limits as `read_file`.
READ_ONLY = (
    *("ls", "cat", "head", "tail", "wc", "grep", "rg", "find", "diff", "stat", "du", "sort", "uniq", "cut", "tr", "nl"),
    *("cd", "pwd", "echo", "true", "false", "which", "basename", "dirname", "sleep"),
    *("git status", "git diff", "git log", "git show", "git blame", "git ls-files", "git rev-parse"),
    *("git grep", "git branch --show-current"),
)
# Plan mode runs these too, since it has no other way to let them through.
ALSO_READ_ONLY = (
    *("sed -n", "git shortlog", "git rev-list", "git describe", "git merge-base", "git ls-tree", "git for-each-ref"),
    *("git show-ref", "git reflog show", "git stash list", "git stash show", "git cat-file -p"),
)

# Their arguments are only words: never files to open, and never flags that matter.
INERT = frozenset({"echo", "pwd", "true", "false", "which", "basename", "dirname", "sleep", "tr"})

# Short flags, then long ones, that write, run another program, follow links or read a list of files.
_RISKY_FLAGS = {
    "sort": ("oT", "output compress-program files0-from temporary-directory"),
    "grep": ("RS", "dereference-recursive"),
    "rg": ("zL", "pre pre-glob hostname-bin search-zip follow"),
    "ls": ("L", "dereference"),
    "du": ("L", "dereference files0-from"),
    "wc": ("", "files0-from"),
    "diff": ("rl", "recursive paginate"),
    "tree": ("oRl", ""),
    "date": ("s", "set"),
    "file": ("Cf", "compile files-from"),
    "fd": ("xXL", "exec exec-batch follow"),
    "printf": ("v", ""),
    "tar": ("IF", "to-command use-compress-program checkpoint-action rsh-command info-script"),
    "make": ("E", "eval"),
    "cargo": ("Z", "config"),
    "npm": ("", "script-shell node-options"),
    # These add to the flags of git as a whole.
    "git grep": ("O", "untracked no-exclude-standard recurse-submodules"),
    "git": (
        "",
        "output ext-diff textconv exec upload-pack receive-pack open-files-in-pager config-env no-index submodule",
    ),
}
# These are harmless options in their own right, although each is also the start of a risky one.
_NOT_ABBREVIATIONS = {"--text", "--file", "--files"}
_RISKY_WORDS = {
    "find": re.compile(r"-(delete|exec|execdir|ok|okdir|fprint0?|fprintf|fls|L|follow|files0-from)"),
    "go": re.compile(r"--?(exec|toolexec|vettool)(=.*)?"),
    "test": re.compile(r"-v"),
}

_LISTING_SWITCHES = {
    "branch": re.compile(r"-[arv]+|--(all|remotes|verbose|no-color|(sort|format)=.*)"),
    "tag": re.compile(r"-n\d*|--(no-color|(sort|format)=.*)"),
}
# After one of these, a name is a pattern or a commit to list by.
_LISTING_FILTER = re.compile(r"-l|--list|--((no-)?(contains|merged)|points-at)(=.*)?")

# They destroy, reach the network, or run whatever they are given: "always" covers only the exact command.
_NEVER_BROAD = re.compile(
    r"(rm|rmdir|mv|cp|ln|dd|shred|truncate|tee|install|chmod|chown|chgrp|mkfs.*|mount|umount|kill|pkill|killall"
    r"|sudo|doas|su|env|xargs|eval|exec|source|\.|trap|alias|set|shopt|export|hash|enable|builtin|command|read|let"
    r"|pushd|popd|watch|parallel|time|timeout|nice|nohup|setsid|stdbuf|strace|script|busybox|chroot|unshare|flock"
    r"|(ba|z|da|k|c|tc|fi|a)?sh|pwsh|i?python[\d.]*|pypy[\d.]*|node(js)?|deno|tsx|ts-node|perl[\d.]*|ruby|php|lua.*"
    r"|rscript|julia|java|osascript|tclsh|[gmn]?awk|g?sed|ed|ex|n?vim?|emacs|gdb|sqlite3|psql|mysql|patch|unzip|tar"
    r"|npx|bunx|uvx|pipx|curl|wget|ssh|scp|sftp|rsync|nc|ncat|socat|crontab|systemctl|tmux|screen|open|xdg-open"
    r"|docker|podman|kubectl|terraform|aws|gcloud|az|gh)",
    re.IGNORECASE,
)
_HAS_SUBCOMMANDS = frozenset(
    {"git", "npm", "pnpm", "yarn", "bun", "cargo", "go", "uv", "poetry", "pip", "pip3", "make", "just", "ruff"}
    | {"dotnet", "mvn", "gradle", "gradlew", "bundle", "rake", "mix", "swift", "brew", "apt", "apt-get", "conda"}
)
# A rule may cover `python -m` with one of these, although none may cover `python` itself.
_CHECKERS = ("pytest", "unittest", "mypy", "ruff")
_RUNS_NEXT_WORD = frozenset({"run", "exec", "x", "dlx"})
_RISKY_SUBCOMMANDS = frozenset(
    {"push", "reset", "clean", "checkout", "restore", "switch", "rm", "mv", "rebase", "config", "stash", "branch"}
    | {"tag", "remote", "submodule", "bisect", "worktree", "filter-branch", "update-ref", "gc", "reflog", "apply"}
    | {"clone", "difftool", "mergetool", "grep", "publish", "install", "uninstall", "remove", "purge", "pip", "tool"}
)

HARMLESS_VARIABLE = re.compile(
    r"LANG|LC_[A-Z]+|TZ|CI|TERM|COLUMNS|NO_COLOR|FORCE_COLOR|RUST_BACKTRACE|PYTHON(UNBUFFERED|DONTWRITEBYTECODE)"
)
# Matches a wrapper and its own arguments, up to the command that it runs, in words that are joined by NULs.
_WRAPPER = re.compile(
    r"(time(\0-p)?|command|env|nice(\0-n\0\d+)?|timeout\0[\d.]+[smhd]?|stdbuf(\0-[ioe][0L])+)\0(?!-)",
)


def unwrap(words: Sequence[str | None]) -> tuple[int, list[str]]:
    """How many leading words only wrap the real command, and the variables that they set."""
    start, assigned = 0, []
    # A computed word is written as "-", which the pattern never takes for a wrapper or for the command after one.
    while match := _WRAPPER.match("\0".join(word or "-" for word in words[start:])):
        start += match[0].count("\0")
        while match[1] == "env" and start < len(words) - 1 and "=" in (word := words[start] or ""):
            assigned.append(word.partition("=")[0])
            start += 1
    return start, assigned


def lists_refs(words: Sequence[str | None]) -> bool:
    """Whether it is a `git branch` or `git tag` that only lists. With a bare name, either would make one."""
    if len(words) < 2 or words[0] != "git" or not (switch := _LISTING_SWITCHES.get(words[1] or "")):
        return False
    takes_names = False
    for word in words[2:]:
        if word is None:
            return False
        if _LISTING_FILTER.fullmatch(word):
            takes_names = True
        elif not (switch.fullmatch(word) if word.startswith("-") else takes_names):
            return False
    return True


def risky_argument(program: str, arguments: Sequence[str]) -> str:
    """The first argument that makes a program do more than its name suggests."""
    short, long = _RISKY_FLAGS.get(program, ("", ""))
    if program == "git" and arguments and arguments[0].startswith("-"):
        return arguments[0]
    if program == "git" and list(arguments[:1]) == ["grep"] and (risky := risky_argument("git grep", arguments[1:])):
        return risky
    if program == "git" and list(arguments[:2]) == ["branch", "--show-current"]:
        # A later `--no-show-current` would turn it into a command that makes or deletes a branch.
        return next(iter(arguments[2:]), "")
    for argument in arguments:
        if (words := _RISKY_WORDS.get(program)) and words.fullmatch(argument):
            return argument
        if argument.startswith("--"):
            name = argument.partition("=")[0]
            # GNU programs and git take any unambiguous start of a long option.
            abbreviation = len(name) > 2 and name not in _NOT_ABBREVIATIONS
            if abbreviation and any(flag.startswith(name[2:]) for flag in long.split()):
                return argument
        elif argument.startswith("-") and set(argument[1:]) & set(short):
            return argument
    if program == "uniq":
        return _risky_for_uniq(arguments)
    if program == "sed":
        return _risky_for_sed(arguments)
    return ""


def _risky_for_uniq(arguments: Sequence[str]) -> str:
    """uniq overwrites its second file, and BSD's uniq takes any word after the first file for a file."""
    first = next((at for at, each in enumerate(arguments) if each in ("-", "--") or not each.startswith("-")), None)
    return arguments[first + 1] if first is not None and first + 1 < len(arguments) else ""


def _risky_for_sed(arguments: Sequence[str]) -> str:
    """A sed script can write files and run programs. Only printing a range of lines is known to be safe."""
    prints_lines = len(arguments) > 1 and arguments[0] == "-n" and re.fullmatch(r"\d+(,(\d+|\$))?p", arguments[1])
    if not prints_lines:
        return "its script"
    return next((each for each in arguments[2:] if each.startswith("-")), "")


def searches_folders(program: str, arguments: Sequence[str]) -> bool:
    """Whether it prints the contents of files that are not named."""
    recursive = any(re.fullmatch(r"-[^-]*[rd].*|--(rec|dir).*", each) for each in arguments)
    names_only = arguments[:1] == ["--files"]
    return program == "diff" or (program == "rg" and not names_only) or (program == "grep" and recursive)


def skips_hidden_files(program: str, arguments: Sequence[str]) -> bool:
    widening = re.compile(r"-[^-]*[u.gt].*|--(hidden|unrestricted|i?glob|type|ignore-file).*")
    return program == "rg" and not any(widening.fullmatch(each) for each in arguments)


def known_as(words: Sequence[str]) -> list[str]:
    """The words that name a command to a person: `git push`, since other uses of git may be covered."""
    has_subcommand = words[0] in _HAS_SUBCOMMANDS and len(words) > 1 and re.fullmatch(r"[a-z][\w:.-]*", words[1])
    return list(words[: 2 if has_subcommand else 1])


def broad_prefix(words: Sequence[str]) -> list[str] | None:
    """The narrowest useful start of a command for an "always" rule, or None if any such rule is too wide."""
    program, rest = words[0].rpartition("/")[2], words[1:]
    if re.fullmatch(r"python[\d.]*", program) and len(rest) > 1 and rest[0] == "-m" and rest[1] in _CHECKERS:
        return list(words[:3])
    if _NEVER_BROAD.fullmatch(program):
        return None
    if program not in _HAS_SUBCOMMANDS:
        return [words[0]]
    if not rest or not re.fullmatch(r"[a-z][\w:.-]*", rest[0]) or rest[0] in _RISKY_SUBCOMMANDS:
        return None
    if rest[0] not in _RUNS_NEXT_WORD:
        return list(words[:2])
    if len(rest) < 2 or rest[1].startswith("-"):
        return None
    inner = broad_prefix(rest[1:])
    return [*words[:2], *inner] if inner else None
