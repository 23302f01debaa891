"""Says that a process is alive where there are no locks: it keeps renewing a small file."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from evalyard.results.places.protocol import Place

RENEW_EVERY_S = 15
LAPSES_AFTER_S = 90


@contextmanager
def hold(place: Place, name: str) -> Iterator[None]:
    released = threading.Event()

    def renew() -> None:
        holder = {"host": _host(), "pid": os.getpid(), "renewed": time.time()}
        place.write(name, json.dumps(holder).encode())

    def keep() -> None:
        while not released.wait(RENEW_EVERY_S):
            with suppress(OSError):
                renew()

    renew()
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        released.set()
        keeper.join()
        with suppress(OSError):
            place.remove(name)


def is_held(place: Place, name: str) -> bool:
    """A holder on this host is known to be dead at once, and one elsewhere when it lapses."""
    content = place.read(name)
    if content is None:
        return False
    holder = json.loads(content)
    if holder["host"] != _host():
        return bool(time.time() - holder["renewed"] < LAPSES_AFTER_S)
    try:
        process = psutil.Process(holder["pid"])
        reused = process.create_time() > holder["renewed"] + RENEW_EVERY_S
        return not reused and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _host() -> str:
    """Names where a process id means something: machines and containers can share a host name."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(os.readlink("/proc/self/ns/pid"))
    return " ".join(parts)
