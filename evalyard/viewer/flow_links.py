"""Links to Prefect's UI. One to a server on this machine is good only while that server runs."""

import socket
from urllib.parse import urlsplit

from evalyard.model.run import RunRecord
from evalyard.viewer import paths

_THIS_MACHINE = ("127.0.0.1", "localhost", "::1", "0.0.0.0")


def link(run: RunRecord, home: str, served: bool) -> str | None:
    """A local server is reached through a page that checks on it, and not at all from an export."""
    try:
        url = urlsplit(run.flow_run_url or "")
    except ValueError:
        return None
    if url.scheme not in ("http", "https"):
        return None
    if url.hostname not in _THIS_MACHINE:
        return run.flow_run_url
    return home + paths.flow_run(run) if served else None


def answers(address: str) -> bool:
    """Whether something on this machine listens at the address."""
    try:
        url = urlsplit(address)
        if url.hostname not in _THIS_MACHINE:
            return False
        port = url.port or (443 if url.scheme == "https" else 80)
        socket.create_connection((url.hostname, port), timeout=2).close()
    except (OSError, ValueError):
        return False
    return True
