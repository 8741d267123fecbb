"""Directing subagents and their commands. An agent is named by its id or its name."""

from bandstand.runtime.api.command import Command
from bandstand.runtime.base.frozen import frozen


class Pause(Command[None]):
    """Hold an agent and its descendants before their next model call or tool call."""

    agent: str


class Resume(Command[None]):
    """Let a paused agent go on."""

    agent: str


class TogglePause(Command[None]):
    """Pause or resume an agent. The runtime decides which, since a front end's view can be a moment old."""

    agent: str


class TogglePauseAll(Command[None]):
    """Pause every subagent or, if all are paused, resume them."""


class Stop(Command[None]):
    """End an agent's run, its processes and its descendants."""

    agent: str


class StopSubagents(Command[None]):
    """Stop every subagent. The lead goes on."""


class StopEveryone(Command[None]):
    """Stop the lead and every subagent. The reply comes once all have ended."""


class CarryOn(Command[None]):
    """Continue a stopped, cut-off or failed child."""

    agent: str


@frozen
class JobInfo:
    """A command that is still running."""

    id: str
    # The name of the agent that started it.
    owner: str
    # The command lines of its processes.
    processes: list[str]


class ListJobs(Command[list[JobInfo]]):
    """List the commands that are still running."""


class StopJob(Command[None]):
    """Stop a command and everything that it started."""

    id: str
