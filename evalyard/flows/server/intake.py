"""The server's end of the spool: publishes runs' events as fast as its consumers take them."""

import asyncio
import logging
import time
from itertools import islice
from pathlib import Path

from prefect.server.events.messaging import publish
from prefect.server.events.schemas.events import Event
from prefect.server.utilities.messaging.memory import Topic
from pydantic import ValidationError

from evalyard.flows.server.control import is_held
from evalyard.flows.server.spool import spool_files

_BATCH = 50
_MOST_WAITING = 100
# The consumers write what they hold every second. Until then the file is the only copy.
_SAFE_AFTER = 2.0


class Intake:
    def __init__(self) -> None:
        self._offsets: dict[Path, int] = {}
        self._finished: dict[Path, float] = {}
        self._last_published = time.monotonic()

    @property
    def busy(self) -> bool:
        """Whether some events may not be recorded yet."""
        return time.monotonic() - self._last_published < 2 * _SAFE_AFTER

    async def run(self) -> None:
        while True:
            try:
                # One batch of each file in turn, so that a small run never waits for a large one.
                published = [await self._publish_some(path) for path in spool_files()]
            except Exception:
                logging.getLogger(__name__).exception("Could not publish a run's events")
                published = []
            await asyncio.sleep(0 if any(published) else 0.1)

    async def _publish_some(self, path: Path) -> bool:
        ended = not is_held(path)
        offset = self._offsets.setdefault(path, 0)
        with path.open("rb") as file:
            file.seek(offset)
            lines = [line for line in islice(file, _BATCH) if line.endswith(b"\n")]
        if lines:
            await publish([event.receive() for line in lines if (event := _parse(line))])
            self._offsets[path] += sum(map(len, lines))
            self._last_published = time.monotonic()
        while _waiting() > (_MOST_WAITING if lines else 0):
            await asyncio.sleep(0.005)
        if ended and not lines:
            self._remove_when_safe(path)
        return bool(lines)

    def _remove_when_safe(self, path: Path) -> None:
        if time.monotonic() - self._finished.setdefault(path, time.monotonic()) > _SAFE_AFTER:
            path.unlink()
            del self._offsets[path], self._finished[path]


def _parse(line: bytes) -> Event | None:
    try:
        return Event.model_validate_json(line)
    except ValidationError:  # A full disk cut the line short.
        return None


def _waiting() -> int:
    subscriptions = Topic.by_name("events")._subscriptions
    return max((subscription._queue.qsize() for subscription in subscriptions), default=0)
