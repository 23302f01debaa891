"""Answers an attempt's model calls from its recording. It has no way to a provider."""

import asyncio
import json
import re
import threading
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path

from evalyard.gateway.call import Call
from evalyard.gateway.live import error_of
from evalyard.gateway.messages import Json, Response
from evalyard.gateway.recordings import files
from evalyard.gateway.recordings.comparing import Comparison, Difference, rename
from evalyard.gateway.recordings.files import RecordedCall, Recording
from evalyard.gateway.recordings.noise import Noise, Period
from evalyard.gateway.recordings.requests import operation_of, parts_of
from evalyard.gateway.recordings.streams import as_stream
from evalyard.model.attempt import AttemptKey
from evalyard.model.errors import AgentError
from evalyard.runtime.secrets import mask

_PATIENCE_S = 15
_SETTLING_S = 0.3
_MEND = "If the change is meant, run again with --record."


class ReplayMiss(AgentError):
    """A request is not in the recording."""


class CallReplayer:
    """A provider for one try. Each recorded call answers once, in whatever order it is asked.

    Args:
        root: The project's folder.
        key: The attempt.
        noise: The user's own patterns of text that may differ.
        fail: Ends the attempt, since an agent may swallow the error of a miss.
    """

    def __init__(
        self,
        root: Path,
        key: AttemptKey,
        noise: Sequence[re.Pattern[str]],
        fail: Callable[[Exception], None],
    ) -> None:
        self._root = root
        self._key = key
        self._fail = fail
        self._noise = Noise(noise)
        self._started = datetime.now().astimezone()
        self._mask = cache(mask)
        self._shown = ""
        self._recording: Recording | None = None
        self._asked: set[RecordedCall] = set()
        self._answered: set[RecordedCall] = set()
        self._renamed: dict[str, str] = {}
        self._lock = threading.Lock()

    async def __call__(self, call: Call) -> Response:
        call.free = True
        try:
            with self._lock:
                recorded, names = self._match(call)
                self._asked.add(recorded)
                self._renamed |= names
        except AgentError as error:
            if call.format is None:  # Such as a list of models, which programs can do without.
                return _response({"status": 404, "json": {"error": {"message": "Not recorded."}}})
            self._fail(error)
            raise
        if call.role == "agent" and not call.blocking:
            await self._keep_order(recorded)
        self._answered.add(recorded)
        renamed = dict(self._renamed)
        response = _response(files.map_texts(recorded.response, lambda it: rename(it, renamed)))
        if call.format is not None:
            call.read(response, await response.read())
            call.error = error_of(call, response)
        return response

    def has(self, call: Call) -> bool:
        """Whether the call would be answered. Asking uses nothing up."""
        try:
            with self._lock:
                self._match(call)
        except AgentError:
            return False
        return True

    def _match(self, call: Call) -> tuple[RecordedCall, dict[str, str]]:
        """The recorded call, and the names of noise that have changed since."""
        recording = self._recording = self._recording or self._load()
        parts, operation = files.map_texts(parts_of(call), self._mask), operation_of(call)
        now = Period(self._started, datetime.now().astimezone())
        differences: list[tuple[Difference, int]] = []
        for number, recorded in enumerate(recording.calls, start=1):
            is_alike = recorded.role == call.role and recorded.operation == operation
            if recorded in self._asked or not is_alike:
                continue
            comparison = Comparison(self._noise, recording.period, now, self._renamed)
            difference = comparison.first_difference(
                recorded.parts, parts, quotes_results=call.role != "agent"
            )
            if difference is None:
                return recorded, comparison.found
            differences.append((difference, number))
        who = {"user": "simulated user"}.get(call.role, call.role)
        if not differences:
            raise ReplayMiss(
                f"The {who} made a call to {operation}, but {self._shown} has no more of them. "
                f"{_MEND}"
            )
        nearest, number = max(differences, key=lambda found: found[0].progress)
        raise ReplayMiss(
            f"The {who}'s request differs from call {number} of {self._shown}, "
            f"at {nearest.where}:\n  recorded: {nearest.recorded}\n  now:      {nearest.now}\n"
            f"{_MEND} If it is noise, add a pattern for it to replay_noise in the config."
        )

    def _load(self) -> Recording:
        path = files.find(self._root, self._key)
        if path is None:
            folder = files.folder_of(self._root, self._key).relative_to(self._root).as_posix()
            raise ReplayMiss(f"There is no recording in {folder}. Make one with --record.")
        self._shown = path.relative_to(self._root).as_posix()
        return files.load(path)

    async def _keep_order(self, recorded: RecordedCall) -> None:
        """Subagents that ran side by side get their answers in the recorded order.

        What their parent is told depends on who ends first, and a replay's answers take no time.
        """
        assert self._recording
        calls = [call for call in self._recording.calls if call.role == "agent"]
        if not any(call.overlaps for call in calls):
            return
        earlier, deadline = calls[: calls.index(recorded)], time.monotonic() + _PATIENCE_S
        while not self._answered.issuperset(earlier) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        self._answered.update(earlier)  # One that never came is not waited for again.
        if recorded.overlaps:
            await asyncio.sleep(_SETTLING_S)


def _response(written: Json) -> Response:
    if "events" in written:
        kind, body = "text/event-stream", as_stream(written["events"])
    elif "json" in written:
        kind, body = "application/json", json.dumps(written["json"]).encode()
    else:
        kind, body = written.get("content_type", "text/plain"), written["text"].encode()
    return Response.of(written["status"], {"content-type": kind}, body)
