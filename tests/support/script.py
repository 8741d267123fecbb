"""What a test tells the scripted model to say."""

import json
import re
import threading
from dataclasses import dataclass, field


def call(name, /, **arguments):
    return name, json.dumps(arguments)


@dataclass
class Reply:
    """One reply, and how it travels. The server writes it in the format of the request."""

    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    signature: str = ""
    # A finish reason of chat completions. The other formats translate it.
    finish: str | None = None
    # Where chat completions put usage: in its "own" chunk, the "last" content chunk, or "nowhere".
    usage_at: str = "own"
    # Either the format's own usage object, or prompt_tokens and completion_tokens, which every format translates.
    usage: dict | None = None
    # Characters a chunk, and seconds between chunks. A chunk is a piece of content with the events that lead up to it.
    size: int = 12
    pace: float = 0.0
    # The stream stands still, after `hold_after` chunks, until this threading.Event is set.
    hold: threading.Event | None = None
    hold_after: int = 0
    # The stream closes after this many chunks, without a finish reason.
    drop_after: int | None = None
    status: int = 200
    error: str = "scripted failure"
    headers: dict = field(default_factory=dict)
    # Exact deltas of chat completions, or exact bytes, in place of all the above.
    deltas: list | None = None
    raw: bytes | None = None
    # A remark before the text. Responses makes it a message of its own, and the other formats leave it out.
    commentary: str = ""
    # Tokens of thought that are billed and never shown, and the silence in which the model produces them.
    hidden: int = 0
    think_seconds: float = 0.0
    # Seconds between the format's keep-alives during that silence.
    keep_alive: float | None = None
    # The connection breaks at the end of that silence.
    break_in_thought: bool = False


def as_reply(scripted):
    """A script may give text, a call or a list of calls in place of a Reply."""
    if isinstance(scripted, str):
        return Reply(scripted)
    if isinstance(scripted, tuple):
        return Reply(calls=[scripted])
    if isinstance(scripted, list):
        return Reply(calls=scripted)
    return scripted


def sh(command, **more):
    return call("execute_command", command=command, **more)


def spawn(name, **more):
    """A child whose task is its name."""
    return call("spawn_subagent", task=name, name=name, **more)


WAIT = call("wait_subagents")


def cast(lead, **children):
    """A script for a team: for the lead, and for each child by its task, a list of replies or a function.

    The last reply of a list repeats.
    """

    def respond(request):
        part = children.get(request.task.split("\n")[0], children.get("others")) if request.is_child else lead
        reply = part if callable(part) else part[min(request.step, len(part) - 1)]
        return reply(request) if callable(reply) else reply

    return respond


def held(text="held answer", **more):
    """A reply that waits until its `hold` is set."""
    return Reply(text, hold=threading.Event(), **more)


def by_task(**runs):
    """A script for runs that write code: for each by its task, a list of replies or a function."""

    def respond(request):
        named = re.search(r"`task` \(str\):\n(\w+)", request.task)
        part = runs[named[1] if named else request.task.split()[0]]
        assert request.step < 20, f"the run does not end: {request.last}"
        reply = part if callable(part) else part[min(request.step, len(part) - 1)]
        return reply(request) if callable(reply) else reply

    return respond
