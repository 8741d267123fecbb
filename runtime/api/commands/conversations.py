"""Naming, copying, exporting, finding and deleting conversations."""

from dataclasses import dataclass
from typing import Literal

from bandstand.runtime.api.client import Target
from bandstand.runtime.api.command import Command
from bandstand.runtime.base.frozen import frozen


class Rename(Command[None]):
    """Give the open conversation a title."""

    title: str


class Fork(Command[str]):
    """Copy the open conversation as it stands. The reply is the copy's id."""


class Export(Command[str]):
    """The open conversation as the text of a file."""

    format: Literal["markdown", "atif"] = "markdown"


@dataclass
class Summary:
    """What a list shows of a saved conversation."""

    id: str
    folder: str = ""
    title: str = ""
    updated: float = 0.0
    cost: float | None = 0.0
    messages: int = 0
    last_prompt: str = ""
    last_reply: str = ""
    cost_is_estimate: bool = False
    # How many of its private copies hold changes that are not merged.
    unmerged: int = 0


class ListConversations(Command[list[Summary]]):
    """List the saved conversations, the latest first."""


class DeleteConversation(Command[None]):
    """Delete a saved conversation that is not open."""

    id: str


class CopyConversation(Command[str]):
    """Copy a saved conversation, even one that another process has open. The reply is the copy's id."""

    id: str


@frozen
class Tour:
    """Where the tour takes place, and the message that sets it going."""

    target: Target
    prompt: str


class PrepareTour(Command[Tour]):
    """Make a scratch folder for the tour. It is removed when the client stops."""
