"""Finds a data file, and reads its text within the size limit."""

import gzip
import json
import re
import reprlib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from evalyard.model.errors import UsageError
from evalyard.runtime.inputs import register
from evalyard.runtime.root import project_relative, project_root

MAX_BYTES = 256 * 2**20
_LFS_POINTER = b"version https://git-lfs."
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
StrPath = str | PathLike[str]


class BadData(Exception):
    """A fault in a file's content. `reading` adds the file's name."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(f", line {line}: {cause}" if line else f": {cause}")


def too_large() -> BadData:
    return BadData(f"it holds more than the limit of {MAX_BYTES // 2**20} MB. Split it.")


@contextmanager
def reading(path: StrPath) -> Iterator[Path]:
    """Gives the absolute path, registered as an input. Faults in the block become `UsageError`."""
    file = project_root() / path
    register(file)
    name = project_relative(file)
    try:
        _refuse_pointer(file)
        yield file
    except BadData as error:
        raise UsageError(f"{name}{error}") from None
    except FileNotFoundError:
        raise UsageError(f"{name}: no such file. Paths start at {project_root()}.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{name} cannot be read: {error}") from None
    except RecursionError:
        raise UsageError(f"{name}: its values are nested too deeply.") from None


def _refuse_pointer(file: Path) -> None:
    if file.is_file() and file.stat().st_size < 1024 and file.read_bytes().startswith(_LFS_POINTER):
        raise BadData("it is a Git LFS pointer, not the data. Run `git lfs pull`.")


def read_text(file: Path, encoding: str | None = None, errors: str = "strict") -> str:
    """The file's text, unpacked when its name ends in `.gz`. Line ends stay as they are."""
    with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise too_large()
    try:
        text = content.decode(encoding or json.detect_encoding(content), errors)
        return text.removeprefix("\ufeff")
    except LookupError:
        raise BadData(f"there is no text encoding named {encoding!r}.") from None
    except UnicodeDecodeError as error:
        mend = 'Save it as UTF-8, or say what it is, as in encoding="cp1252" or encoding="gbk".'
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadData(
            f"the text is not {encoding or error.encoding.upper()}. {mend}", line
        ) from None


def lines_of(text: str) -> Iterator[str]:
    """Each line with its end.

    `str.splitlines` would also split at U+2028, and `io.StringIO` takes four bytes a character.
    """
    return (line[0] for line in _LINE.finditer(text))


def load_text(path: StrPath, *, encoding: str | None = None) -> str:
    """A whole file, with `\\n` for each CRLF. `path` and `encoding` are as for `load_rows`."""
    with reading(path) as file:
        return read_text(file, encoding).replace("\r\n", "\n")


def listed(document: Any, loader: str) -> Iterator[tuple[None, Any]]:
    """The rows of a document, which have no line numbers."""
    if not isinstance(document, list):
        shown = reprlib.repr(document)
        raise BadData(f"it holds {shown}, not a list of rows. {loader}() reads any document.")
    return ((None, row) for row in document)
