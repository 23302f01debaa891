"""The server's SQLite file, before a server opens it. No result depends on it."""

import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

_NAME = "prefect.db"
_LEASES = "concurrency_leases"
_LONGEST_CHECK = 3.0
_UNVERSIONED = (3, 10)
"""The version of a database that lies in no version's folder."""


def is_corruption(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def mark_corrupt(folder: Path) -> None:
    """Has the next start set it aside."""
    (folder / "corrupt").touch()


def prepare(folder: Path) -> Path | None:
    """Leaves a database that can be used, or none. Gives the place of one that it set aside."""
    if not (folder / _NAME).exists() and not (folder / "state.json").exists():
        _inherit(folder)
    if not (folder / "corrupt").exists() and not _is_corrupt(folder / _NAME):
        return None
    aside = folder / f"corrupt-{time.time_ns()}"
    aside.mkdir()
    for path in (*folder.glob(f"{_NAME}*"), *folder.glob(_LEASES)):
        path.rename(aside / path.name)
    (folder / "corrupt").unlink(missing_ok=True)
    return aside


def _is_corrupt(file: Path) -> bool:
    """Of a large file only a part is checked. The server reports what it finds in the rest."""
    if not file.exists():
        return False
    deadline = time.monotonic() + _LONGEST_CHECK
    try:
        with closing(sqlite3.connect(file)) as connection:
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
            return bool(connection.execute("pragma quick_check(1)").fetchone()[0] != "ok")
    except sqlite3.Error as error:
        return is_corruption(error)


def _inherit(folder: Path) -> None:
    """Copies the nearest older version's database, with its pools, blocks and automations."""
    found = {_version(file.parent): file for file in folder.parent.glob(f"prefect-*/{_NAME}")}
    if (folder.parent / _NAME).exists():
        found.setdefault(_UNVERSIONED, folder.parent / _NAME)
    older = [version for version in found if version <= _version(folder)]
    if not older:
        return
    source, copy = found[max(older)], folder / "inherited.db"
    with suppress(sqlite3.Error):
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(copy)) as new:
            old.backup(new)
        # Without their leases, the slots that were taken would never be freed.
        with suppress(OSError):
            shutil.copytree(source.parent / _LEASES, folder / _LEASES, dirs_exist_ok=True)
        copy.rename(folder / _NAME)
    copy.unlink(missing_ok=True)


def _version(folder: Path) -> tuple[int, ...]:
    return tuple(int(part) for part in folder.name[len("prefect-") :].split(".") if part.isdigit())
