"""Talking to the agents, and answering them."""

from typing import Literal

from bandstand.runtime.api.command import Command
from bandstand.runtime.api.updates import LEAD
from bandstand.runtime.base.frozen import frozen


class Send(Command[None]):
    """Message an agent. While it works the message is queued, and read before its next model call."""

    text: str
    to: str = LEAD


class TakeBack(Command[None]):
    """Return the last queued message, as a `DraftReturned` update."""

    agent: str = LEAD


class Interrupt(Command[None]):
    """End the lead's turn, or the user's own command. Children go on."""


class Retry(Command[None]):
    """Continue the lead's turn after a failure, a limit or an interrupt."""


class Compact(Command[None]):
    """Summarise the lead's older turns now."""

    focus: str = ""


class RunCommand(Command[None]):
    """Run a shell command as the user. The lead sees its output."""

    command: str


@frozen
class Answer:
    """The user's reply to an `Asked` update."""

    yes: bool
    # A reason for a denial, or the reply to a question.
    text: str = ""
    # Where to keep the request's rules, when approving always.
    always: Literal["conversation", "project"] | None = None
    # Give the same answer to every waiting request that asks the same thing.
    all_alike: bool = False
    # A rule or a policy, not the user, released the request.
    automatic: bool = False


class AnswerRequest(Command[None]):
    """Answer a request. One that has been withdrawn or answered meanwhile is left alone."""

    request_id: str
    answer: Answer
