"""What a front end can ask about the MCP servers."""

from bandstand.runtime.api.command import Command
from bandstand.runtime.base.frozen import frozen


@frozen
class McpServerInfo:
    """How one server is doing."""

    name: str
    # stopped, connecting, ready, reconnecting, failed or "needs sign-in"; or, for one that may not run, disabled or
    # "not trusted".
    state: str
    # Why it failed.
    cause: str
    # Its command or address, and the file that names it.
    target: str
    file: str
    # Each tool's description, by its name; and those of the tools that the lead may not use.
    tools: dict[str, str]
    withheld: list[str]
    # Why each tool that could not be offered was dropped.
    dropped: dict[str, str]
    # Each prompt's summary, by its command.
    prompts: dict[str, str]
    # Its latest lines.
    log: list[str]
    # What it says about the use of its tools.
    instructions: str = ""
    # None where a sign-in does not apply, as for a local server.
    signed_in: bool | None = None


class ListMcpServers(Command[list[McpServerInfo]]):
    """Tell how the servers are doing. With `refresh`, their files are first read again."""

    refresh: bool = True


class RestartMcpServer(Command[None]):
    """Restart a server, or start one that was disabled here."""

    name: str


class DisableMcpServer(Command[None]):
    """Stop a server in this project, until it is restarted."""

    name: str


class AskToTrustMcp(Command[None]):
    """Ask again, on the card, whether the servers of each untrusted file may run, or of the file that has `name`."""

    name: str = ""


class StartMcpSignIn(Command[str]):
    """Begin a sign-in to a server. The reply is the address for the user's browser."""

    name: str


class AwaitMcpSignIn(Command[None]):
    """Wait until the sign-in has ended. One that failed raises its cause."""

    name: str


class PasteMcpSignIn(Command[None]):
    """Hand over the address at which a browser on another machine ended."""

    name: str
    address: str


class CancelMcpSignIn(Command[None]):
    """Give up a sign-in, if it is still under way."""

    name: str


class SignOutOfMcp(Command[str]):
    """Forget a server's tokens, and have them revoked. The reply says how that went."""

    name: str
