"""What the store needs from the place that holds its files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from evalyard.model.errors import StoreError


class Entry(NamedTuple):
    """A file. `name` is its path in the store, and `version` changes with its content."""

    name: str
    size: int
    version: str


class Log(Protocol):
    def write(self, line: bytes) -> None:
        """Adds a line, which outlives the process once this returns. It is thread-safe."""

    def close(self) -> None: ...


class StoreBackend(Protocol):
    """Names are relative and use `/`. Every failure is an `OSError`."""

    location: str
    remote: bool

    def entries(self, folder: str, keep: Callable[[str], bool] | None = None) -> list[Entry]:
        """The files in the folder and below it, by name; none if it is missing.

        `keep` is given the name of each file and folder, and says whether to look at it.
        """

    def read(self, name: str, start: int = 0) -> bytes | None:
        """The content from this offset on, or `None` if there is no such file."""

    def fetch(self, entries: Sequence[Entry], scratch: Path | None = None) -> list[Path]:
        """The files as local ones. Any copy goes to `scratch`, or else to a lasting cache."""

    def write(self, name: str, content: bytes) -> None:
        """Creates or replaces a file atomically."""

    def publish(self, file: Path, name: str) -> None:
        """Like `write`, for a file in the `workbench` folder."""

    def remove(self, name: str) -> None:
        """Removes a file, or a folder with all that it holds, if it is there."""

    def log(self, stem: str) -> Log:
        """A new log, in files named `<stem>*.jsonl`."""

    def scratch_dir(self) -> AbstractContextManager[Path]:
        """Waits for the turn to begin or end a journal, and gives an empty local folder."""

    def claim(self, folder: str) -> AbstractContextManager[object]:
        """Makes the folder live until the context is left or the process dies."""

    def is_live(self, folder: str) -> bool: ...


@contextmanager
def reporting(place: StoreBackend, verb: str) -> Iterator[None]:
    """Turns a failure of the disk or the network into a `StoreError`."""
    try:
        yield
    except OSError as error:
        raise store_error(place, verb, error) from error


def store_error(place: StoreBackend, verb: str, error: Exception) -> StoreError:
    mend = "its address and credentials" if place.remote else "its free space and permissions"
    cause = str(error).partition("\n")[0].rstrip(".")
    return StoreError(f"Results could not be {verb} at {place.location}: {cause}. Check {mend}.")
