"""JSON and JSON Lines."""

import io
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from evalyard.datasets.files import BadData, StrPath, read_text, reading


def load_json(path: StrPath) -> Any:
    """A whole JSON file. The path starts at the project root."""
    with reading(path) as file:
        return parse_json(read_text(file))


def parse_json(text: str, line: int | None = None) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        cause = f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}."
        if error.msg == "Extra data":
            cause += " A .json file holds one value, and a .jsonl file one on each line."
        raise BadData(cause, line or error.lineno) from None
    except ValueError as error:
        raise BadData(str(error), line) from None


def parse_json_lines(text: str) -> Iterator[tuple[int, Any]]:
    """Each value with its line number."""
    # `str.splitlines` would also split at U+2028, which JSON allows inside a string.
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.isspace():
            yield number, parse_json(line.rstrip("\n"), number)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} more than once. Keep one.")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
