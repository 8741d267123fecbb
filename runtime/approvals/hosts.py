"""Telling public web addresses from private ones."""

import ipaddress
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".lan", ".home.arpa")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")


def host_of(url: str) -> str:
    parts = urlsplit(url)
    host = (parts.hostname or "").rstrip(".")
    return f"{host}:{parts.port}" if parts.port else host


def is_private(url: str, resolved: Iterable[str] = ()) -> bool:
    """Whether the host, or any address that it resolves to, is not on the public internet. It looks nothing up."""
    host = (urlsplit(url).hostname or "").rstrip(".")
    if address := _address(host):
        return not _is_public(address)
    if "." not in host or host.endswith(_PRIVATE_SUFFIXES):
        return True
    return any(not (address := _address(each)) or not _is_public(address) for each in resolved)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        # inet_aton also reads the short and numeric spellings: 127.1, 0x7f000001, 2130706433.
        return ipaddress.ip_address(host.partition("%")[0] if ":" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return None


def _is_public(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        # An IPv6 address that carries an IPv4 one is judged by the address that it carries.
        embedded = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or embedded or address
    return address.is_global and not address.is_multicast
