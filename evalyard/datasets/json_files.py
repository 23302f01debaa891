"""JSON and JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from evalyard.datasets.files import BadData, StrPath, lines_of, listed, read_text, reading

_LIST = re.compile(r"\s*\[")
_SECOND_OBJECT = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{")


def load_json(path: StrPath, *, encoding: str | None = None) -> Any:
    """A whole JSON file. `path` and `encoding` are as for `load_rows`."""
    with reading(path) as file:
        return parse_json(read_text(file, encoding))


def parse_json(text: str, line: int | None = None) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        cause = f"not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}."
        if error.msg == "Extra data":
            cause += " load_rows() reads a file with one object on each line."
        raise BadData(cause, line or error.lineno) from None
    except ValueError as error:
        raise BadData(str(error), line) from None


def parse_json_rows(text: str, *, is_lines: bool) -> Iterator[tuple[int | None, Any]]:
    """A list or JSON Lines, under either suffix. A lone object may only wrap the rows."""
    if not (_SECOND_OBJECT.match(text) or (is_lines and not _LIST.match(text))):
        yield from listed(parse_json(text), "load_json")
        return
    for number, line in enumerate(lines_of(text), 1):
        if not line.isspace():
            yield number, parse_json(line.rstrip("\r\n"), number)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} more than once. Keep one.")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
