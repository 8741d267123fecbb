"""Telling from a command's output that the sandbox stood in its way. A pipe can hide the exit status, but not this."""

import os
import re
from pathlib import Path

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import short_path

# Errors come at the start or at the end, and output can be megabytes long.
_EXAMINED_CHARACTERS = 20_000
_MAX_PATHS = 200
_MISSING = re.compile(
    r"no such file|not found|ENOENT|cannot (find|open|access|execute)|can't open|does not exist|bad interpreter"
    r"|not a git repository|failed to read|unable to (read|access)",
    re.IGNORECASE,
)
_DENIED = re.compile(r"permission denied|EACCES", re.IGNORECASE)
_PATH = re.compile(r"[\w.~@+/-]*[\w~@+]")


@frozen
class Hindrance:
    """One way in which the sandbox stopped a command: a few words for its row, and a sentence with the remedy."""

    brief: str
    advice: str
    # The remedy is a setting, which only the user can change.
    needs_user: bool = False


# Git ends `branch -m` and `branch -d` by rewriting its settings, even if they say nothing of the branch.
_BRANCH_SETTINGS = re.compile(
    r"(^error: could not (write|lock) config file .*\n)+.*update of config-file failed$", re.IGNORECASE | re.MULTILINE
)
_BRANCH_IS_CHANGED = Hindrance(
    "done, despite git's error",
    "The branch was renamed or deleted as asked, so do not repeat that. Git complains only because its config is "
    "read-only here; Bandstand updates the branch's settings once no command runs. After a rename git exits with "
    "128, so run again whatever followed &&.",
)
_UNWRITABLE = r"read-only file system|\bEROFS\b|device or resource busy|\bEBUSY\b"
_MOUNTED = Hindrance(
    "mounted",
    "In a private copy, the project's ignored folders and large ignored files are mounted. They cannot be removed, and "
    "may be read-only. Empty such a folder, or build elsewhere, as with CARGO_TARGET_DIR=~/.cache/target.",
)
_SIGNS = {
    r"network is unreachable|ENETUNREACH|EAI_AGAIN|failure in name resolution|could(n't| not) resolve (host|proxy)"
    r"|name or service not known|getaddrinfo ENOTFOUND|dial (tcp|udp).* lookup |dns error|UnknownHostException": (
        Hindrance("no network", "The sandbox has no network.")
    ),
    r"connection refused|ECONNREFUSED|(couldn't|could not|failed to) connect to": Hindrance(
        "own loopback", "The sandbox reaches only servers that were started in it, and none on the user's machine."
    ),
    rf"{_UNWRITABLE}|could not (write|lock) config file": Hindrance(
        "read-only",
        "The sandbox can write only the workspace and /tmp, and not likely secrets, git's hooks and config, or "
        "agents' settings such as .agents/, .claude/ and .mcp.json. It cannot remove a repository, or a worktree "
        "from before this conversation.",
    ),
    r"failed to sign the data|couldn't load public key|user\.signingkey (or \S+ )?needs to be": Hindrance(
        "no keys", "The sandbox has no keys to sign with."
    ),
    r"^(bwrap|nsenter): ": Hindrance("did not start", "The sandbox could not start the command."),
}


@frozen
class Sight:
    """What one command could see."""

    folder: Path
    visible: list[Path]
    secrets: list[Path]
    temp: Path
    # It ran in a private copy that borrows ignored things from the project.
    has_mounts: bool

    def hindrances(self, output: str, *, only_reads: bool) -> list[Hindrance]:
        """A command that only reads may well print an error's words from a file, so it is held to surer signs."""
        if len(output) > 2 * _EXAMINED_CHARACTERS:
            output = f"{output[:_EXAMINED_CHARACTERS]}\n{output[-_EXAMINED_CHARACTERS:]}"
        output, branches_changed = _BRANCH_SETTINGS.subn("", output)
        found = [_BRANCH_IS_CHANGED] if branches_changed else []
        if not only_reads:
            found += [_MOUNTED] if self.has_mounts and re.search(_UNWRITABLE, output, re.IGNORECASE) else []
            found += [each for sign, each in _SIGNS.items() if re.search(sign, output, re.IGNORECASE | re.MULTILINE)]
        lines = output.split("\n")
        if secret := next((path for path in self._named(lines, _DENIED) if path in self.secrets), None):
            name = short_path(secret, self.folder)
            found.append(Hindrance(f"{name} is hidden", f"The sandbox hides {name}, as a likely secret."))
        if unseen := next(filter(self._is_out_of_sight, self._named(lines, _MISSING)), None):
            name = short_path(unseen)
            advice = f"The sandbox cannot see {name}. To let it, add its folder to sandboxReadPaths in the settings."
            found.append(Hindrance(f"cannot see {name}", advice, needs_user=True))
        return found

    def _named(self, lines: list[str], complaint: re.Pattern[str]) -> list[Path]:
        """Where the words lead in the lines that have this complaint."""
        words = dict.fromkeys(word for line in lines if complaint.search(line) for word in _PATH.findall(line[:1000]))
        return [Path(os.path.realpath(self.folder / os.path.expanduser(word))) for word in list(words)[:_MAX_PATHS]]

    def _is_out_of_sight(self, path: Path) -> bool:
        if not os.path.exists(path) or any(path.is_relative_to(root) for root in ("/dev", "/proc", self.temp)):
            return False
        # The folders above what is visible exist inside too, as does /tmp.
        roots = [Path(os.path.realpath(each)) for each in self.visible]
        return path != Path("/tmp") and not any(
            path.is_relative_to(root) or root.is_relative_to(path) for root in roots
        )
