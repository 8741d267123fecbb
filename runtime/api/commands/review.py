"""Reviewing changes: those in an agent's private copy, and those made in a shared workspace."""

from dataclasses import field
from typing import Literal

from bandstand.runtime.api.command import Command
from bandstand.runtime.api.state import CheckResult, CopyState
from bandstand.runtime.base.frozen import frozen


@frozen
class Hunk:
    """A run of changed lines with the lines around it, as git divides a diff."""

    # The numbers, from 1, of its first line before and after the change.
    old_start: int
    new_start: int
    # The function or class that it lies in, where git can tell.
    heading: str
    # Each begins with " ", "-" or "+", and has no line ending.
    lines: list[str]


@frozen
class FileDiff:
    """How one file differs from what it was."""

    path: str
    # The path before, which differs only for a renamed file.
    old_path: str
    # Its versions before and after, each as `mode:hash`, or empty for no file.
    then: str
    now: str
    added: int
    removed: int
    hunks: list[Hunk]
    # What the hunks do not show, such as "A binary file" or "Made executable".
    remark: str = ""
    # The names of the agents that changed it, in order.
    authors: list[str] = field(default_factory=list)
    # Someone other than the agents has changed it too, so ask before reverting it.
    edited_since: bool = False
    # Later work has changed the same lines, so this author's part cannot be reverted alone.
    entangled: bool = False


@frozen
class Subject:
    """Something to review: an agent's private copy, or one author's or everyone's changes in the shared workspace."""

    # The agent's id, or "" for everyone.
    agent: str
    name: str
    task: str
    files: int
    # None for changes in the shared workspace.
    state: CopyState | None = None
    # The agent is at work, and not paused, so its copy cannot be merged yet.
    working: bool = False
    # The ids of the others with unmerged attempts at the same task.
    attempts: list[str] = field(default_factory=list)
    # Words for the copy into which it merges; empty for the user's own files.
    into: str = ""
    # Some of its changes have been merged, and the rest await review.
    partly_merged: bool = False


@frozen
class Review:
    """A subject with its changes."""

    subject: Subject
    files: list[FileDiff]
    # The files that were in conflict at the last try to merge.
    conflicts: list[str] = field(default_factory=list)
    # The command that must pass before a merge lands, and how it last went on this copy.
    check: str = ""
    checked: CheckResult | None = None
    # Differs whenever a copy's files do.
    version: str = ""
    # Sentences on the ignored things that a merge of the copy leaves out.
    not_merged: str = ""


@frozen
class Pick:
    """A file of a `Review`, or some of its hunks. It is refused if the file is no longer as it was shown."""

    path: str
    then: str
    now: str
    # Indexes into the file's hunks; None for the whole file.
    hunks: list[int] | None = None


@frozen
class MergeOutcome:
    """What came of a merge. Unless it is "merged", nothing has landed.

    After a conflict or a failed check the work has gone back to its agent, unless the user had stopped that agent.
    """

    result: Literal["merged", "conflict", "check failed", "check needs approval", "needs consent"]
    # A sentence or two for the user.
    text: str
    checked: CheckResult | None = None
    # With "needs consent": what the merge would do that only the user may allow, such as undoing their own changes.
    hazards: list[str] = field(default_factory=list)


def merge_action(name: str) -> str:
    """What an agent wants to do, in the title of its request to merge a subagent's copy."""
    return f"merge the work of {name}"


class ListSubjects(Command[list[Subject]]):
    """List what has changes: copies that await the user, everyone's shared changes, each author's, then the rest."""


class ReadReview(Command[Review]):
    """Read an agent's changes, by its id or name, or with "" everyone's in the shared workspace."""

    agent: str = ""


class Merge(Command[MergeOutcome]):
    """Land a private copy's changes in the workspace above it. What is not kept is dropped."""

    agent: str
    # None keeps everything.
    keep: list[Pick] | None = None
    # The user has allowed the check to run, after "check needs approval".
    check_approved: bool = False
    # Land it without running the check, as after "check failed".
    overrule_check: bool = False
    # That of the `Review` which the user has read. The merge is refused if the copy has changed since.
    version: str = ""
    # The outcome's `hazards`, once the user has allowed them after "needs consent".
    accepted: list[str] = field(default_factory=list)


class CancelMerge(Command[None]):
    """End the user's merge of this copy while it waits or is being checked. `Merge` then fails, and nothing lands."""

    agent: str


class Discard(Command[None]):
    """Drop a private copy's changes, stopping its agent if need be."""

    agent: str


class BringBack(Command[None]):
    """Have a discarded copy await review again. For one that is merged, or partly, this first undoes the merge."""

    agent: str


class Revert(Command[None]):
    """Take changes out of the shared workspace. `agent` is as for the `ReadReview` that showed them."""

    agent: str
    drop: list[Pick]


class SetCheck(Command[None]):
    """Keep the project's check in the user's own folder, or with "" remove it."""

    command: str
