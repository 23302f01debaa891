"""The journal: one line of JSON for each attempt, written the moment that it ends.

A line is `{"at": ns, "adds": false, "eval_id": ..., "attempt": ..., "rows": {table: [...]}}`.
It replaces the earlier lines of its attempt, unless it `adds` to them.
"""

import re
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pydantic_core import from_json, to_json

from evalyard.model.attempt import AttemptKey, AttemptResult
from evalyard.model.evidence import Span
from evalyard.results.store import layout, side_files
from evalyard.results.store.backends.protocol import StoreBackend, reporting, store_error
from evalyard.results.store.rows import Rows, assemble, span_row, split
from evalyard.results.store.sanitize import sanitize_model, sanitize_text
from evalyard.runtime.garbage import count_garbage

# Inside a JSON string every quote is escaped, so an id cannot hold `,"rows":`.
_HEAD = re.compile(rb'\{"at":(\d+),"adds":(true|false),(.*?),"rows":')


class Journal:
    """One process's share of a run's journal. What it is given survives `kill -9` on return."""

    def __init__(self, place: StoreBackend, folder: str, shard: str) -> None:
        self._place = place
        self._side_files: set[str] = set()
        self._clock_offset = time.time_ns() - time.monotonic_ns()
        self.stem = f"{folder}/{layout.safe(shard)}-{uuid.uuid4().hex[:12]}"
        with reporting(place, "written"):
            self._log = place.log(self.stem)

    def append(self, result: AttemptResult) -> None:
        """Stores a sanitized result, in place of any earlier one with the same key."""
        self._write(split(result), result.key, adds=False)

    def append_spans(self, key: AttemptKey, spans: Iterable[Span]) -> None:
        """Adds spans that came late to an attempt in this journal."""
        self._write({"spans": [span_row(sanitize_model(span)) for span in spans]}, key, adds=True)

    def add_sources(self, sources: dict[str, str]) -> None:
        """Stores the text of project files, by relative path."""
        rows = [
            {"file": sanitize_text(file), "text": sanitize_text(text)}
            for file, text in sources.items()
        ]
        self._write({"sources": rows}, None, adds=True)

    def close(self) -> None:
        self._log.close()

    def _write(self, rows: Rows, key: AttemptKey | None, *, adds: bool) -> None:
        # Monotonic, so that setting the clock back cannot make a later line lose.
        entry: dict[str, object] = {"at": self._clock_offset + time.monotonic_ns(), "adds": adds}
        entry.update(eval_id=key and key.eval_id, attempt=key and key.attempt, rows=rows)
        try:
            line = to_json(entry, inf_nan_mode="null")
            if side_files.may_need_cutting(line):
                entry["rows"] = side_files.cut(rows, self._place, self._side_files)
                line = to_json(entry, inf_nan_mode="null")
            self._log.write(line + b"\n")
        except OSError as error:
            raise store_error(self._place, "written", error) from error
        count_garbage(len(line))


def current_lines(segments: Sequence[Path]) -> Iterator[bytes]:
    """The whole lines that no later one has replaced. It holds only their keys in memory."""
    newest: dict[bytes, int] = {}
    for head in _heads(segments):
        if head[2] == b"false":
            newest[head[3]] = max(int(head[1]), newest.get(head[3], 0))
    given: set[bytes] = set()
    for head in _heads(segments):
        at, key = int(head[1]), head[3]
        if head[2] == b"true":
            if at >= newest.get(key, 0):
                yield head.string
        elif at == newest.get(key) and key not in given:
            given.add(key)
            yield head.string


def is_of_attempt(line: bytes) -> bool:
    """Whether one of the `current_lines` belongs to an attempt, rather than to the whole run."""
    head = _HEAD.match(line)
    return head is not None and not head[3].startswith(b'"eval_id":null')


def _heads(segments: Sequence[Path]) -> Iterator[re.Match[bytes]]:
    for segment in segments:
        with segment.open("rb") as lines:
            for line in lines:
                if line.endswith(b"}}\n") and (head := _HEAD.match(line)):
                    yield head


def results_in(lines: bytes, run_id: str, experiment: str) -> Iterator[AttemptResult]:
    """The attempts in these whole lines, with their long strings still cut."""
    for entry in map(from_json, lines.splitlines()):
        if not entry["adds"]:
            key = AttemptKey(run_id, experiment, entry["eval_id"], entry["attempt"])
            yield assemble(key, entry["rows"])
