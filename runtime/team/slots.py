"""The limit on how many children work at once."""


class Slots:
    """A fixed number of places to work, and the line of children that wait for one.

    A child holds a slot only while it works: one that waits or is paused gives its slot up.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.holders: set[str] = set()
        self.line: list[str] = []

    def request(self, agent: str, *, first: bool) -> None:
        """Join the line. A child that has begun goes `first`, so that begun work ends before more starts."""
        if agent not in self.holders and agent not in self.line:
            self.line.insert(0 if first else len(self.line), agent)

    def release(self, agent: str) -> None:
        self.holders.discard(agent)
        if agent in self.line:
            self.line.remove(agent)

    def grant(self) -> list[str]:
        """Give the free slots to the front of the line, and return the ids of those who got one."""
        granted = self.line[: max(0, self.size - len(self.holders))]
        del self.line[: len(granted)]
        self.holders.update(granted)
        return granted
