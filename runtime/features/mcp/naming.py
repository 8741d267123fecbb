"""Names that every provider accepts. Rules and denials refer to them, so one never passes from a tool to another."""

import hashlib
import re
from collections.abc import Iterable

MAX_NAME = 64
LOADER = "mcp_load_tools"
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")


def prefix(server: str) -> str:
    return f"mcp_{_ILLEGAL.sub('_', server)[:32]}_"


def public_name(server: str, name: str, servers: Iterable[str] = ()) -> str:
    """`mcp_<server>_<name>`, ending in a hash if it had to change or could be mistaken for another server's.

    It depends on the names of the configured servers, never on what they list or on which of them answers first.
    """
    own = prefix(server)
    plain = own + name
    exact = own == f"mcp_{server}_"
    # Where prefixes overlap, the plain name goes to the longest one or, on a tie, to the server with an unaltered name.
    rivals = (prefix(other) for other in servers if other != server and plain.startswith(prefix(other)))
    ambiguous = plain == LOADER or any(len(rival) > len(own) or (rival == own and not exact) for rival in rivals)
    if ambiguous or len(plain) > MAX_NAME or _ILLEGAL.search(name):
        return hashed(plain, server, name)
    return plain


def hashed(readable: str, *identity: str) -> str:
    suffix = "_" + hashlib.sha256(ascii(identity).encode()).hexdigest()[:8]
    return _ILLEGAL.sub("_", readable)[: MAX_NAME - len(suffix)] + suffix
