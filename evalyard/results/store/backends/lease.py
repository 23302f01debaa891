"""Says that a process is alive where there are no locks: it keeps renewing a small file."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from evalyard.results.store.backends.protocol import StoreBackend
from evalyard.runtime.owners import liveness, owner

RENEW_EVERY_S = 15
LAPSES_AFTER_S = 90


@contextmanager
def hold(place: StoreBackend, name: str) -> Iterator[None]:
    released = threading.Event()

    def renew() -> None:
        holder = {"owner": owner(), "renewed": time.time()}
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


def is_held(place: StoreBackend, name: str) -> bool:
    """A holder on this host is known to be dead at once, and one elsewhere when it lapses."""
    content = place.read(name)
    if content is None:
        return False
    holder = json.loads(content)
    state = liveness(holder["owner"])
    if state == "other host":
        return bool(time.time() - holder["renewed"] < LAPSES_AFTER_S)
    return state == "live"
