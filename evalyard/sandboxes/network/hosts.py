"""The entries of `allow_hosts=`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address, ip_network

ANY_HOST = "*"
"""Every public address, on any port."""

_WEB_PORTS = (80, 443)
_ENTRY = re.compile(r"((?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\])\.?(?::(\d{1,5}))?")


def checked_host(entry: str) -> str:
    """The entry in lower case. Raises `ValueError` if it names no host."""
    entry = entry.strip().lower()
    with suppress(ValueError):
        ip_network(entry)
        return entry
    found = _ENTRY.fullmatch(entry)
    if not found or not 0 < int(found[2] or 1) < 2**16:
        raise ValueError(
            "Give a host with no scheme or path, such as 'pypi.org', '*.example.com', "
            "'example.com:8080' or '10.0.0.0/8'"
        )
    return entry


def is_allowed(entries: Iterable[str], host: str, port: int) -> bool:
    """Whether an entry names it. One without a port stands for ports 80 and 443."""
    named = (entry for entry in entries if entry != ANY_HOST)
    return any(_matches(entry, host.lower().removesuffix("."), port) for entry in named)


def _matches(entry: str, host: str, port: int) -> bool:
    with suppress(ValueError):
        network = ip_network(entry)
        with suppress(ValueError):
            return port in _WEB_PORTS and ip_address(host) in network
        return False
    found = _ENTRY.fullmatch(entry)
    assert found
    name = found[1].strip("[]")
    if port not in ([int(found[2])] if found[2] else _WEB_PORTS):
        return False
    if name.startswith("*."):
        return host.endswith(name[1:]) and _ENTRY.fullmatch(host) is not None
    return host == name
