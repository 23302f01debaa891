"""Keeps the tables small: a long string is cut, and its whole text kept in a file of its own.

The file is named by its hash, so a text or an attachment that many attempts have is stored once.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Any

from evalyard.results.store.backends.protocol import StoreBackend
from evalyard.runtime.garbage import count_garbage

FOLDER = "side"
NAME = rf"{FOLDER}/[0-9a-f]{{64}}\.txt"
MAX_BYTES = 256 * 1024
_KEPT_BYTES = MAX_BYTES - 256
MAX_ATTACHMENT_BYTES = 16 * 1024
_ATTACHMENT = "data_base64"
_KEPT_OF_ATTACHMENT = 64
_MARKER = re.compile(rf"\n\[cut from \d+ bytes; the whole text is in ({NAME})\]\Z")


def is_name(name: str) -> bool:
    return re.fullmatch(NAME, name) is not None


def cut(value: Any, place: StoreBackend, written: set[str]) -> Any:
    """The value with each long string in it cut. The side files are written when it returns.

    `written` has the names of those that are known to be there, and is added to.
    """

    def shorten(text: str, is_attachment: bool) -> str:
        whole = text.encode()
        if len(whole) <= (MAX_ATTACHMENT_BYTES if is_attachment else MAX_BYTES):
            return text
        name = f"{FOLDER}/{hashlib.sha256(whole).hexdigest()}.txt"
        if name not in written:
            place.write(name, whole)
            written.add(name)
        count_garbage(len(whole))
        kept = _KEPT_OF_ATTACHMENT if is_attachment else _KEPT_BYTES
        head = whole[:kept].decode(errors="ignore")
        return f"{head}\n[cut from {len(whole)} bytes; the whole text is in {name}]"

    return _map_long_strings(value, shorten)


def may_need_cutting(as_json: bytes) -> bool:
    if len(as_json) > MAX_BYTES:
        return True
    return len(as_json) > MAX_ATTACHMENT_BYTES and _ATTACHMENT.encode() in as_json


def restore(value: Any, place: StoreBackend) -> Any:
    """The inverse of `cut`. A string whose side file has been deleted stays cut."""
    read: dict[str, str] = {}

    def lengthen(text: str, is_attachment: bool) -> str:
        marker = _MARKER.search(text, len(text) - 256)
        if marker is None:
            return text
        if marker[1] not in read:
            read[marker[1]] = (place.read(marker[1]) or b"").decode()
        return read[marker[1]] or text

    return _map_long_strings(value, lengthen)


def _map_long_strings(value: Any, change: Callable[[str, bool], str], key: str = "") -> Any:
    """`change` is also given each attachment, and is told which it has."""
    if isinstance(value, str):
        # A character has up to four bytes.
        wanted = key == _ATTACHMENT or len(value) * 4 >= _KEPT_BYTES
        return change(value, key == _ATTACHMENT) if wanted else value
    if isinstance(value, dict):
        return {name: _map_long_strings(item, change, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_long_strings(item, change) for item in value]
    return value
