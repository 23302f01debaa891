"""The entries of `allow_hosts=`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address, ip_network

ANY_HOST = "*"
"""Every public address."""

_LOOPBACK = ("localhost", "127.0.0.1")
_ENTRY = re.compile(r"((?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\])\.?(?::(\d{1,5}))?")


def checked_host(entry: str) -> str:
    """The entry in lower case. Raises `ValueError` if it names no host."""
    entry = entry.strip().lower()
    if entry in _LOOPBACK:
        raise ValueError(f"Give the port of this host's service too, as in '{entry}:8080'")
    with suppress(ValueError):
        ip_network(entry)
        return entry
    found = _ENTRY.fullmatch(entry)
    if not found or not 0 < int(found[2] or 1) < 2**16:
        raise ValueError(
            "Give a host with no scheme or path, such as 'example.com', '*.example.com', "
            "'example.com:8080' or '10.0.0.0/8'"
        )
    return entry


def is_allowed(entries: Iterable[str], host: str, port: int) -> bool:
    """Whether an entry names it. One without a port stands for every port."""
    named = (entry for entry in entries if entry != ANY_HOST)
    return any(_matches(entry, host.lower().removesuffix("."), port) for entry in named)


def loopback_ports(entries: Iterable[str]) -> set[int]:
    """The ports of this host's own services that the entries name."""
    addresses = (entry.partition(":") for entry in entries)
    return {int(port) for host, _, port in addresses if host in _LOOPBACK}


def _matches(entry: str, host: str, port: int) -> bool:
    with suppress(ValueError):
        network = ip_network(entry)
        with suppress(ValueError):
            return ip_address(host) in network
        return False
    found = _ENTRY.fullmatch(entry)
    assert found
    name = found[1].strip("[]")
    if port != int(found[2] or port):
        return False
    if name.startswith("*."):
        return host.endswith(name[1:]) and _ENTRY.fullmatch(host) is not None
    return host == name
