"""Finds a data file, and reads its text within the size limit."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from evalyard.model.errors import UsageError
from evalyard.runtime.inputs import register
from evalyard.runtime.root import project_relative, project_root

MAX_BYTES = 256 * 2**20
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
        yield file
    except BadData as error:
        raise UsageError(f"{name}{error}") from None
    except FileNotFoundError:
        raise UsageError(f"{name}: no such file. Paths start at {project_root()}.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"{name} cannot be read: {error}") from None
    except RecursionError:
        raise UsageError(f"{name}: its values are nested too deeply.") from None


def read_text(file: Path) -> str:
    """The file as UTF-8, unpacked when its name ends in `.gz`. Line ends stay as they are."""
    with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise too_large()
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadData(
            "the text is not UTF-8. Save the file as UTF-8 (in Excel: CSV UTF-8).", line
        ) from None


def load_text(path: StrPath) -> str:
    """A whole UTF-8 file, with `\\n` for each CRLF. The path starts at the project root."""
    with reading(path) as file:
        return read_text(file).replace("\r\n", "\n")
