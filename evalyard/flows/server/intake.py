"""The server's end of the spool: publishes runs' events as fast as its consumers take them."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from pathlib import Path

import psutil

from evalyard._prefect.server import publish_events, waiting_events
from evalyard.flows.server.control import is_held, spool_files

_BATCH = 50
_MOST_WAITING = 100
# The consumers write what they hold every second. Until then the file is the only copy.
_SAFE_AFTER = 2.0
_FAST_BYTES_A_SECOND = 150_000
_LOOK_EVERY = 0.25
# Slow attempts that began together end in bursts, and the lull between two is no time to start.
_LULL = 1.0
_TRICKLE_EVERY = 5.0
_PATIENCE = 1.0


class Intake:
    def __init__(self, someone_waits: Callable[[], bool]) -> None:
        self._someone_waits = someone_waits
        self._files: dict[Path, _File] = {}
        self._last_busy = time.monotonic()

    @property
    def busy(self) -> bool:
        """Whether some events may not be recorded yet."""
        return time.monotonic() - self._last_busy < 2 * _SAFE_AFTER

    async def run(self) -> None:
        while True:
            try:
                self._files = {p: self._files.get(p) or _File(p) for p in spool_files()}
                # One batch of each file in turn, so that a small run never waits for a large one.
                published = [await self._publish_some(file) for file in self._files.values()]
            except Exception:
                logging.getLogger(__name__).exception("Could not publish a run's events")
                published = []
            await asyncio.sleep(0 if any(published) else 0.1)

    async def _publish_some(self, file: "_File") -> bool:
        ended = not is_held(file.path)
        if not ended and file.gives_way():
            self._last_busy = time.monotonic()
            return False
        # Recording holds the server's loop, so a run or the UI that waits on it goes first.
        patience = time.monotonic() + _PATIENCE
        while self._someone_waits() and time.monotonic() < patience:
            await asyncio.sleep(0.02)
        if lines := file.take():
            await publish_events(lines)
            self._last_busy = time.monotonic()
        while waiting_events() > (_MOST_WAITING if lines else 0):
            await asyncio.sleep(0.005)
        file.settle(spent=ended and not lines)
        return bool(lines)


class _File:
    """A run's events, with a bookmark from which the next server goes on."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._bookmark = path.with_suffix(".read")
        known = self._bookmark.exists() and self._bookmark.read_text()
        self._offset = self._settling = int(known or 0)
        self._settling_since = time.monotonic()
        self._looked = self._taken = time.monotonic()
        self._size, self._yields_until = 0, 0.0

    def take(self) -> list[bytes]:
        with self.path.open("rb") as file:
            file.seek(self._offset)
            lines = [line for line in islice(file, _BATCH) if line.endswith(b"\n")]
        self._taken = time.monotonic()
        self._offset += sum(map(len, lines))
        return lines

    def gives_way(self) -> bool:
        """Where cores are scarce, a fast run gets them first, and is recorded in a trickle."""
        now = time.monotonic()
        if now - self._looked > _LOOK_EVERY:
            size = self.path.stat().st_size
            fast = size - self._size > _FAST_BYTES_A_SECOND * (now - self._looked)
            self._looked, self._size = now, size
            if fast and _idle_cores(second=int(now)) < 2:
                self._yields_until = now + _LULL
        return now < self._yields_until and now - self._taken < _TRICKLE_EVERY

    def settle(self, *, spent: bool) -> None:
        """Moves the bookmark past what is safely recorded, and removes a file that wholly is."""
        if time.monotonic() - self._settling_since < _SAFE_AFTER:
            return
        if spent and self._settling == self._offset:
            self.path.unlink()
            self._bookmark.unlink(missing_ok=True)
        else:
            self._bookmark.write_text(str(self._settling))
            self._settling, self._settling_since = self._offset, time.monotonic()


@lru_cache(maxsize=1)
def _idle_cores(second: int) -> float:
    """Once a second for all files, since psutil measures from its last call."""
    return (1 - psutil.cpu_percent() / 100) * (psutil.cpu_count() or 1)
