"""What a front end holds of the runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import field
from pathlib import Path
from typing import Literal

from bandstand.runtime.api.command import Command, Reply
from bandstand.runtime.api.options import Options
from bandstand.runtime.api.snapshot import Snapshot
from bandstand.runtime.api.updates import Update
from bandstand.runtime.base.frozen import frozen
from bandstand.runtime.base.home import Home

# A snapshot comes whenever a conversation is opened. The updates after it belong to that conversation.
News = Snapshot | Update
# Why a front end's news ends. "lost" means that the runtime's process went without a word.
Parting = Literal["ended", "stopped elsewhere", "detached", "paused", "taken over", "lost"]


@frozen
class Target:
    """Which conversation to open, and how."""

    home: Home
    folder: Path
    options: Options = field(default_factory=Options)
    id: str | None = None
    # The tour's script plays the model.
    is_tour: bool = False


class Open(Command[None]):
    """Open a conversation, and only then close the one before, so that a failure loses nothing.

    If it is the one that is open, only its options are applied.
    """

    target: Target


@frozen
class Parted(Update, type="parted"):
    """The last news that a front end gets: the conversation has ended, or goes on without it."""

    how: Parting

    @property
    def goes_on(self) -> bool:
        return self.how in ("detached", "paused", "taken over")


class Client(ABC):
    """Takes commands, and gives news of one open conversation at a time. Only data passes either way."""

    @abstractmethod
    def listen(self, listener: Callable[[Sequence[News]], None]) -> None:
        """Have batches of news passed to `listener`, on the client's thread."""

    @abstractmethod
    def send(self, command: Command[Reply]) -> Future[Reply]:
        """Commands start in their order. The news that one caused is passed on before its reply."""

    @abstractmethod
    def serve(self) -> None:
        """The body of the client's thread. Commands sent earlier wait for it. It returns after `stop`."""

    @abstractmethod
    def stop(self) -> None:
        """Close the conversation, and wait until its agents and processes have ended. Detached work goes on."""

    def shut_down(self) -> None:  # noqa: B027
        """This process must end, though the user did not choose that. It does not wait, so a signal may call it."""
