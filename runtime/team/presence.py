"""Who is there while a conversation runs."""

from dataclasses import dataclass, field

from bandstand.runtime.base.waiting import Signal


@dataclass
class Presence:
    """What a conversation may assume of its user. All of it holds in the chat, and none in `bandstand run`."""

    # Someone will answer approvals and questions. Otherwise gated calls are declined.
    can_answer: bool = False
    # Someone is watching and typing, so it pays to prepare ahead, to watch files and to read `@` as naming one.
    has_screen: bool = False
    # The lead may end its turn while its children work, and gets another for their results.
    children_outlive_turn: bool = False
    # Only `has_screen` changes while a conversation is open, as the user detaches and attaches.
    changed: Signal = field(default_factory=Signal, compare=False, repr=False)

    @classmethod
    def of(cls, *, attended: bool) -> "Presence":
        return cls(can_answer=attended, has_screen=attended, children_outlive_turn=attended)

    def set_screen(self, has_screen: bool) -> None:
        self.has_screen = has_screen
        self.changed.notify()
