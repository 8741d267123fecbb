"""The state that travels in `FactsChanged` and `StatusChanged`. A feature's own state travels beside it."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from bandstand.runtime.api.goal import GoalRecord
from bandstand.runtime.api.options import PolicyName
from bandstand.runtime.base.records import Record

# Put before the name of a skill or a command that a built-in command would otherwise answer to: `/own:model`.
OWN_PREFIX = "own:"


class Todo(TypedDict):
    """One item of an agent's todo list."""

    text: str
    status: Literal["pending", "in_progress", "done"]


class UndoRecord(TypedDict):
    """What /redo needs to reverse one /undo."""

    # For each path, its version before and after the undo.
    files: dict[str, list[str]]
    # The ids of the messages that the model saw, or None if the conversation was left as it was.
    order: list[str] | None
    # For each agent, the stored facts that the undo replaced.
    facts: dict[str, dict[str, Any]]
    # The workspace to which the paths are relative. A record of the first release lacks this and the facts.
    root: str


# "unchanged" is a copy in which nothing differs from its base, and "review" one whose changes are not merged.
CopyState = Literal["unchanged", "review", "conflict", "merged", "discarded"]


class CheckResult(TypedDict):
    """How the check went on the result of a merge."""

    command: str
    passed: bool
    # The end of what it printed.
    output: str
    # For a failure: whether the check fails without the merge too.
    failed_before: bool
    seconds: float


class Tally(TypedDict):
    """How much an agent has changed."""

    files: int
    added: int
    removed: int
    # The lines added and removed in each of the first changed files.
    changed: dict[str, list[int]]
    # For those of them that were not simply edited, a word or two such as "deleted".
    kinds: dict[str, str]


class MergeRecord(TypedDict):
    """What one merge did to the workspace that it went into."""

    at: float
    # The copy's `start` at the time.
    start: str
    # That workspace's trees.
    before: str
    after: str
    # It is saved before the first file is written, so one that is not done was cut short by a kill.
    done: bool


class LeftOut(TypedDict):
    """What a copy's agents have made that git ignores, and that is therefore not merged."""

    # The first paths of the files, how many there are in all, and the folder in which they outlast the copy.
    names: list[str]
    files: int
    kept_in: str
    # The folders of packages and builds, which go with the copy.
    installed: list[str]


class CopyRecord(Tally):
    """An agent's private copy. The trees that it names are enough to make the copy again."""

    state: CopyState
    # The root of the project that it is a copy of.
    project: str
    # Trees in the project's checkpoint store. The changes lie between `base` and `tip`. Merging only some of them
    # moves `base` on, and `start` is where it was before.
    start: str
    base: str
    tip: str
    # Once it is merged or discarded: the tree from which its agent goes on, if that agent has been given more to do.
    next_base: str
    # The files that have been given conflict markers.
    conflicts: list[str]
    # For each file in a conflict that git could not mark, the version that merging the copy's would replace.
    unmergeable: NotRequired[dict[str, str]]
    # The stash, the branches and the loose commits of its repository that hold work which its files lack.
    shelved: list[str]
    # As of the last time that work in it ended.
    left_out: NotRequired[LeftOut]
    # Why its files could not be stored at the last try, so that `tip` may be behind them.
    problem: str
    checked: CheckResult | None
    # The latest merges of its work that have not been undone.
    merges: list[MergeRecord]


def is_unmerged(copy: CopyRecord | None) -> bool:
    return bool(copy and copy["state"] in ("review", "conflict"))


def is_partly_merged(copy: CopyRecord) -> bool:
    """Whether some of its changes have landed, in merges that can be undone, while the rest await review."""
    has_landed = copy["base"] != copy["start"] and any(merge["start"] == copy["start"] for merge in copy["merges"])
    return has_landed and copy["state"] == "review"


class BackgroundCommand(TypedDict):
    """A command that goes on after the call that started it has returned."""

    id: str
    agent: str
    call_id: str
    command: str
    # When it started, as `time.time` gives it.
    since: float


class Facts(Record):
    """An agent's state that is kept when the conversation is closed. The fields' names are a stored format."""

    folder: str = ""
    todos: Sequence[Todo] = ()
    # It has read content from outside the user's trust, and so may pass on whatever that said.
    untrusted: bool = False
    # It has been warned that its window is filling up.
    context_warned: bool = False
    copy: CopyRecord | None = None
    # What it has changed in a workspace that it shares.
    shared_changes: Tally | None = None
    # What it is to be told before its next model call. News neither starts nor interrupts a run.
    news: Sequence[str] = ()

    # The lead's alone.
    title: str = ""
    options: Mapping[str, Any] = MappingProxyType({})
    rules: Sequence[Mapping[str, str]] = ()
    undone: Sequence[UndoRecord] = ()
    # The policy that it last had. Resuming does not restore it, and says so.
    last_policy: str = ""
    goal: GoalRecord | None = None
    # Plan mode is on, for the whole tree.
    planning: bool = False

    # A subagent's alone. `model` is set once it has had to follow the lead to another provider.
    model: str = ""
    writes_code: bool = False
    # Its parent has been given its result.
    collected: bool = False
    # Answers that its parent had not read when the user gave it more to do.
    earlier: Sequence[str] = ()
    # Its latest calls that the user or the policy refused.
    declined: Sequence[str] = ()


class Status(Record):
    """What holds only while the conversation is open."""

    conversation: str = ""
    agent_name: str = ""
    persona: str = ""
    model: str | None = None
    reasoning: str | None = None
    policy: PolicyName | None = None
    # Why commands cannot be confined, under a policy that would confine them.
    no_sandbox: str = ""
    cap: float | None = None
    # The command that must pass before a merge lands.
    check: str = ""
    max_iterations: int = 0
    # What may follow a slash besides the commands, each with its description.
    skills: Mapping[str, str] = MappingProxyType({})
    prompts: Mapping[str, str] = MappingProxyType({})
    background: Sequence[BackgroundCommand] = ()
    # The titles of the other live conversations that wait for the user.
    others_waiting: Sequence[str] = ()
    # Why the latest records are not on disk.
    unsaved: str = ""
    # It is sent whenever the theme or the keymap may have been edited.
    look_edited: bool = False
