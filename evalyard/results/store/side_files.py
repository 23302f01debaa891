"""Keeps the tables small: a long string is cut, and its whole text kept in a file of its own."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

from evalyard.results.store.backends.protocol import StoreBackend

FOLDER = "side"
NAME = rf"{FOLDER}/[0-9a-f]{{64}}\.txt"
MAX_BYTES = 256 * 1024
_KEPT_BYTES = MAX_BYTES - 256
_MARKER = re.compile(rf"\n\[cut from \d+ bytes; the whole text is in ({NAME})\]\Z")


def is_name(name: str) -> bool:
    return re.fullmatch(NAME, name) is not None


def cut(value: Any, place: StoreBackend) -> Any:
    """The value with each long string in it cut. The side files are written when it returns."""

    def shorten(text: str) -> str:
        whole = text.encode()
        if len(whole) <= MAX_BYTES:
            return text
        name = f"{FOLDER}/{hashlib.sha256(whole).hexdigest()}.txt"
        place.write(name, whole)
        head = whole[:_KEPT_BYTES].decode(errors="ignore")
        return f"{head}\n[cut from {len(whole)} bytes; the whole text is in {name}]"

    return _map_long_strings(value, shorten)


def restore(value: Any, place: StoreBackend) -> Any:
    """The inverse of `cut`. A string whose side file has been deleted stays cut."""

    def lengthen(text: str) -> str:
        marker = _MARKER.search(text, len(text) - 256)
        whole = place.read(marker[1]) if marker else None
        return whole.decode() if whole else text

    return _map_long_strings(value, lengthen)


def _map_long_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        # A character has up to four bytes.
        return change(value) if len(value) * 4 >= _KEPT_BYTES else value
    if isinstance(value, dict):
        return {key: _map_long_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_long_strings(item, change) for item in value]
    return value
