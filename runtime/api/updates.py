"""Everything that a conversation tells the outside. The screen, `run --events` and the saved log all hold these."""

import time
from dataclasses import field, fields
from enum import StrEnum
from typing import Any, ClassVar, Literal

from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.llm.messages import ChatMessage

LEAD = "lead"
# The user, where an agent's name or id could stand.
USER = "you"


class State(StrEnum):
    """Where an agent stands. The values are both shown and stored."""

    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    RATE_LIMITED = "rate limited"
    NEEDS_YOU = "needs you"
    PAUSING = "pausing"
    PAUSED = "paused"
    DONE = "done"
    STOPPED = "stopped"
    CUT_OFF = "cut off"
    FAILED = "failed"

    @property
    def ended(self) -> bool:
        return self in (State.DONE, State.STOPPED, State.CUT_OFF, State.FAILED)


UPDATE_TYPES: dict[str, type["Update"]] = {}


@frozen
class Update:
    """One thing that happened to an agent. A subclass names its `type` in JSON, and says whether it is saved."""

    type: ClassVar[str]
    # Whether the log keeps it. The rest only matter while they happen.
    saved: ClassVar[bool]

    agent: str
    at: float = field(default_factory=time.time, kw_only=True)

    def __init_subclass__(cls, *, type: str, saved: bool = False) -> None:
        cls.type, cls.saved = type, saved
        UPDATE_TYPES[type] = cls

    def to_json(self) -> dict[str, Any]:
        return {"type": self.type, **{each.name: getattr(self, each.name) for each in fields(self)}}


@frozen
class AgentAdded(Update, type="agent_added", saved=True):
    """A subagent has been created. This holds all that is needed to make it again from the log."""

    parent: str
    name: str
    task: str
    model: str
    persona: str
    # Names or patterns that narrow the parent's tools; None for all of them.
    tools: list[str] | None
    max_iterations: int
    # The lead's turn during which it was started; its spend is recorded there.
    turn: int
    max_cost: float | None = None
    result_schema: dict[str, Any] | None = None
    folder: str = ""
    # "worktree" if it works in a private copy.
    isolation: str = ""


Direction = Literal["messaged", "paused", "resumed", "stopped", "merged", "sent back", "discarded", "brought back"]


@frozen
class Directed(Update, type="directed", saved=True):
    """The user or a parent has done something to a subagent, or to an agent's private copy."""

    # "you", or the name of an agent.
    by: str
    action: Direction
    # The message, or a few words on what was merged or why it was sent back.
    text: str = ""


@frozen
class StateChanged(Update, type="state"):
    """An agent's state, or the few words on what it is doing, has changed."""

    state: State
    activity: str = ""
    iteration: int = 0


@frozen
class RunStarted(Update, type="run_started", saved=True):
    """An agent has begun a run. One with no `RunEnded` after it in the log was cut short by a crash."""

    turn: int


@frozen
class RunEnded(Update, type="run_ended", saved=True):
    """An agent's run is over, with its answer or the reason why it ended without one."""

    state: State
    # The answer, or the work so far when the run did not finish.
    answer: str = ""
    reason: str = ""
    iterations: int = 0
    seconds: float = 0.0
    undelivered: list[str] = field(default_factory=list)
    by_user: bool = False
    # Nobody chose to stop it: Bandstand ended under it. Its state is `stopped`.
    cut_short: bool = False


@frozen
class MessageAdded(Update, type="message", saved=True):
    """A complete message has joined an agent's history."""

    message: ChatMessage


@frozen
class HistoryReplaced(Update, type="history", saved=True):
    """The ids of the messages that the model now sees, and those of them that are new."""

    order: list[str]
    new: list[ChatMessage] = field(default_factory=list)
    # When the user rewinds: the message from which the transcript is hidden, or "" to show it again.
    rewound_to: str | None = None


@frozen
class Streamed(Update, type="stream"):
    """A piece of the reply that a model is writing."""

    text: str
    reasoning: str
    # The estimated cost and tokens of the call so far.
    cost: float
    tokens: int


@frozen
class Retrying(Update, type="retry"):
    """The text streamed so far is void."""

    error: str
    attempt: int
    # How many there will be at most; 0 for a rate limit, which is waited out for as long as other calls get through.
    attempts: int
    until: float


@frozen
class ToolProgress(Update, type="tool"):
    """A call has started, or has printed `output`."""

    call_id: str
    output: str = ""


@frozen
class InnerCall(Update, type="inner_call", saved=True):
    """A finished call that another call made, as code does. The model does not see it."""

    inside: str
    call_id: str
    name: str
    arguments: str
    output: str
    display: dict[str, Any]


@frozen
class OwnCommand(Update, type="own_command"):
    """A command that the user typed has started or, with a `display`, ended."""

    call_id: str
    command: str
    output: str = ""
    display: dict[str, Any] | None = None


@frozen
class CommandEnded(Update, type="command_ended", saved=True):
    """A background command has ended. If it was quick, this comes before the result of the call that started it."""

    call_id: str
    status: Literal["ok", "error", "interrupted"]
    summary: str
    # The end of what it printed.
    output: str = ""


@frozen
class Spent(Update, type="spent", saved=True):
    """The tokens and the cost of one model call. The cost is None if the model has no known price."""

    model: str
    cost: float | None
    prompt_tokens: int
    completion_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_saving: float = 0.0
    estimated: bool = False
    turn: int = 0
    purpose: str = ""
    # Names the attempt, so that one which was in flight at a crash is not counted twice.
    call: str = ""


@frozen
class ContextUsed(Update, type="context"):
    """How full an agent's window is, in tokens."""

    tokens: int
    window: int | None


@frozen
class Notice(Update, type="notice", saved=True):
    """A line from Bandstand to the user, which no model sees."""

    text: str
    level: Literal["info", "warning", "error"] = "info"
    # It matters only while the conversation is open, as a warning about the settings does, and is not saved.
    passing: bool = False


@frozen
class Asked(Update, type="asked"):
    """A request for the user. A second one with the same id replaces the first."""

    id: str
    kind: Literal["approval", "question", "cap", "confirm", "plan"]
    title: str
    subject: str = ""
    body: str = ""
    body_kind: Literal["text", "command", "diff"] = "text"
    why: str = ""
    # The rules that "always" would add; none where no narrow rule exists.
    rules: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    # Requests with the same key ask the same thing, and one answer can serve them all.
    key: str = ""
    call_id: str = ""


@frozen
class Answered(Update, type="answered", saved=True):
    """The `Asked` with this id no longer waits."""

    id: str
    # In words, for the transcript. Empty when the request was withdrawn.
    decision: str = ""
    call_id: str = ""


@frozen
class QueueChanged(Update, type="queue", saved=True):
    """The user's messages that the agent has not read yet."""

    texts: list[str]


@frozen
class DraftReturned(Update, type="draft"):
    """Text that will not be sent after all, for the composer."""

    text: str


@frozen
class Posted(Update, type="posted", saved=True):
    """A post has been added to the team's blackboard."""

    number: int
    author: str
    text: str
    untrusted: bool = False


@frozen
class FactsChanged(Update, type="facts", saved=True):
    """Some of an agent's lasting state, as it is stored: fields of `Facts`, or of a feature's own record."""

    facts: dict[str, Any]


@frozen
class StatusChanged(Update, type="status"):
    """Some fields of `Status`, which holds only while the conversation is open."""

    status: dict[str, Any]


@frozen
class FilesChanged(Update, type="files", saved=True):
    """For each path, its version before and after: `mode:hash`, then any unusual permissions; empty for no file.

    The first release recorded only `files`.
    """

    files: dict[str, list[str]]
    # The id of the agent whose call made the change, or "you".
    author: str = ""
    # The workspace to which the paths are relative.
    root: str = ""
    # The earlier permissions of the folders above these files, where they were unusual.
    folders: dict[str, int] = field(default_factory=dict)
    # The paths that someone else may have changed instead. Undo asks before it overwrites them.
    doubtful: list[str] = field(default_factory=list)
