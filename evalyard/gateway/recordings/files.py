"""Recordings as files: `recordings/EXPERIMENT/EVAL/ATTEMPT.json`."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from evalyard.gateway.messages import Json
from evalyard.gateway.recordings.noise import Period
from evalyard.model.attempt import AttemptKey
from evalyard.model.errors import AgentError
from evalyard.runtime.digest import digest
from evalyard.runtime.secrets import mask

FOLDER = "recordings"
VERSION = 1
_LONGEST_NAME = 80


@dataclass(frozen=True, eq=False)
class RecordedCall:
    """`parts` is its request, as `parts_of` gives it."""

    role: str
    operation: str
    parts: list[Any]
    response: Json
    overlaps: bool = False
    """Another call of the agent's was answered while this one was open."""


@dataclass(frozen=True)
class Recording:
    """The calls of one attempt, in the order in which they were answered."""

    calls: list[RecordedCall]
    period: Period


def folder_of(root: Path, key: AttemptKey) -> Path:
    names = [*key.experiment.split("/"), *key.eval_id.split("/")]
    return root.joinpath(FOLDER, *map(_file_name, names))


def _file_name(name: str) -> str:
    """Different ids get different names, also where the file system ignores case."""
    safe = re.sub(r"[^a-z0-9_.-]|^\.|\.$", "_", name.lower())[:_LONGEST_NAME]
    return safe if safe == name and name else f"{safe}-{digest(ascii(name))[:8]}"


def find(root: Path, key: AttemptKey) -> Path | None:
    """The attempt's own recording. Where fewer were recorded, attempts take them in turn."""
    paths = _attempt_files(folder_of(root, key))
    own = [path for path in paths if int(path.stem) == key.attempt]
    return (own or paths)[key.attempt % len(own or paths)] if paths else None


def _attempt_files(folder: Path) -> list[Path]:
    paths = (path for path in folder.glob("*.json") if path.stem.isdecimal() and path.is_file())
    return sorted(paths, key=lambda path: int(path.stem))


def save(root: Path, key: AttemptKey, recording: Recording) -> None:
    """Writes the attempt's recording, and removes those that earlier runs made of its eval."""
    folder = folder_of(root, key)
    own_run = f'"run_id": {json.dumps(key.run_id)}'.encode()
    for path in _attempt_files(folder):
        with suppress(FileNotFoundError):  # Another process of this run may be doing the same.
            with path.open("rb") as file:
                is_stale = own_run not in file.read(200)
            if is_stale:
                path.unlink()
    if not recording.calls:
        return
    document = {
        "version": VERSION,
        "run_id": key.run_id,
        "started": recording.period.start.isoformat(timespec="seconds"),
        "ended": recording.period.end.isoformat(timespec="seconds"),
        "calls": [_written(call, recording.calls[:n]) for n, call in enumerate(recording.calls)],
    }
    text = json.dumps(_to_lines(document), indent=1, ensure_ascii=False)
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f"{key.attempt}.partial"
    partial.write_bytes(f"{text}\n".encode(errors="backslashreplace"))
    os.replace(partial, folder / f"{key.attempt}.json")


def load(path: Path) -> Recording:
    """Raises `AgentError` for a file that is no recording."""
    try:
        document = json.loads(path.read_bytes(), object_hook=_from_lines)
        if document["version"] != VERSION:
            raise ValueError(f"its version is {document['version']!r}, and not {VERSION}")
        calls: list[RecordedCall] = []
        for call in document["calls"]:
            calls.append(_read(call, calls))
        period = Period(*(datetime.fromisoformat(document[key]) for key in ("started", "ended")))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise AgentError(
            f"The recording {path} cannot be read ({type(error).__name__}: {error}). "
            "Make it again with --record."
        ) from None
    return Recording(calls, period)


def map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    """A copy of a JSON value in which each text is changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    if isinstance(value, dict):
        return {key: map_texts(item, change) for key, item in value.items()}
    return value


def _written(call: RecordedCall, earlier: list[RecordedCall]) -> Json:
    """Each request repeats an earlier one, so only what it adds is written."""
    written: Json = {"call": len(earlier) + 1, "role": call.role, "operation": call.operation}
    shared = [(_shared_parts(call, other), n) for n, other in enumerate(earlier, start=1)]
    count, number = max(shared, default=(0, 0))
    if count:
        written["repeats"] = {"call": number, "parts": count}
    if call.overlaps:
        written["overlaps"] = True
    exchange = {"request": call.parts[count:], "response": call.response}
    return written | dict(map_texts(exchange, mask))


def _shared_parts(call: RecordedCall, other: RecordedCall) -> int:
    pairs = enumerate(zip(call.parts, other.parts, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(call.parts), len(other.parts)))


def _read(call: Json, earlier: list[RecordedCall]) -> RecordedCall:
    parts = list(call["request"])
    if repeats := call.get("repeats"):
        parts = earlier[repeats["call"] - 1].parts[: repeats["parts"]] + parts
    response = call["response"]
    if not isinstance(response["status"], int) or not response.keys() & {"events", "json", "text"}:
        raise ValueError(f"call {len(earlier) + 1} has no response")
    return RecordedCall(call["role"], call["operation"], parts, response, "overlaps" in call)


def _to_lines(document: Json) -> Any:
    """A text of several lines is written line by line, so that a diff shows the one changed."""
    return map_texts(document, lambda text: {"$lines": text.split("\n")} if "\n" in text else text)


def _from_lines(value: Json) -> Any:
    return "\n".join(value["$lines"]) if value.keys() == {"$lines"} else value
