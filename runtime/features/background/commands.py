"""What a front end can ask about background commands."""

from bandstand.runtime.api.command import Command


class SendToBackground(Command[list[str]]):
    """Let an agent go on while the commands that it is waiting for keep running. The reply holds their ids."""

    agent: str = "lead"
