"""The images and files of an attempt. Only a bitmap is ever served as what it claims to be."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any

from evalyard.model.evidence import Artifact
from evalyard.model.turn import InputFile

PREVIEWED_BYTES = 100_000
_BITMAPS = {
    "png": re.compile(rb"\x89PNG\r\n"),
    "jpeg": re.compile(rb"\xff\xd8\xff"),
    "gif": re.compile(rb"GIF8[79]a"),
    "webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,([A-Za-z0-9+/]+=*)")
_HARMLESS = re.compile(
    r"[\w .-]+\.(png|jpe?g|gif|webp|pdf|txt|log|md|csv|tsv|jsonl?|wav|mp3|mp4|zip)", re.IGNORECASE
)


@dataclass(frozen=True)
class Attachment:
    """What it is follows from its bytes, never from its name or its stated type."""

    name: str
    content: bytes = field(repr=False)

    @cached_property
    def bitmap(self) -> str | None:
        return next((kind for kind, start in _BITMAPS.items() if start.match(self.content)), None)

    @cached_property
    def file(self) -> str:
        """Its name beside its attempt's page. No host and no browser runs a `.bin`."""
        return f"{sha256(self.content).hexdigest()[:24]}.{self.bitmap or 'bin'}"

    @property
    def media_type(self) -> str:
        return f"image/{self.bitmap}" if self.bitmap else "application/octet-stream"

    @property
    def saved_as(self) -> str:
        """A name under which a double click runs nothing."""
        name = self.name.rpartition("/")[2] or self.file
        return name if _HARMLESS.fullmatch(name) else f"{name}.{'txt' if self.text else 'bin'}"

    @cached_property
    def text(self) -> str | None:
        """Its start, if it is text."""
        if self.bitmap or b"\0" in self.content or self.content.startswith(b"%PDF"):
            return None
        try:
            self.content.decode()
        except UnicodeDecodeError:
            return None
        return self.content[:PREVIEWED_BYTES].decode(errors="ignore")

    @property
    def is_cut(self) -> bool:
        return len(self.content) > PREVIEWED_BYTES


def attached(file: InputFile) -> Attachment:
    return Attachment(file.filename or file.mime_type, _decoded(file.data_base64))


def kept(artifact: Artifact) -> Attachment:
    """One that was too large to keep has no content."""
    if artifact.text is not None:
        return Attachment(artifact.path, artifact.text.encode())
    return Attachment(artifact.path, _decoded(artifact.base64 or ""))


def images_in(value: Any) -> list[Attachment]:
    """Those in a reply or a tool's result: data URLs, and the blocks of MCP and Anthropic."""
    found = (Attachment("", _decoded(data)) for data in _encoded_images(value))
    return [one for one in found if one.bitmap]


def _encoded_images(value: Any) -> Iterator[str]:
    if isinstance(value, str) and "data:image/" in value:
        yield from _DATA_URL.findall(value)
    elif isinstance(value, list):
        for item in value:
            yield from _encoded_images(item)
    elif isinstance(value, dict):
        stated = str(value.get("mimeType") or value.get("media_type") or value.get("mime_type"))
        if stated.startswith("image/") and isinstance(value.get("data"), str):
            yield value["data"]
        else:
            yield from _encoded_images(list(value.values()))


def _decoded(data: str) -> bytes:
    with suppress(ValueError):
        return base64.b64decode(data)
    return b""
