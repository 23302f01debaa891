"""DuckDB, set up the one way that the store uses it."""

import glob
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from evalyard.model.errors import StoreError

Connection = duckdb.DuckDBPyConnection

_counting = threading.Lock()
_one_thread_users = 0


def connect(spill: Path | None, **settings: Any) -> Connection:
    """A database in memory that speaks UTC and never downloads an extension."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "enable_external_file_cache": False,  # Every file is local, and the system caches it.
            "python_enable_replacements": False,
            "temp_directory": str(spill or ""),
            **settings,
        }
    )
    connection.execute("set global TimeZone = 'UTC'")
    return connection


def borrow() -> Connection:
    """A connection to the database that this process shares, since each new one takes 25 ms.

    Whatever is created on it must be temporary, and whatever is set must be for the session.
    """
    return _shared(os.getpid()).cursor()


@contextmanager
def one_thread() -> Iterator[None]:
    """Meanwhile the shared database starts no threads.

    That keeps its memory flat, leaves the cores to running agents, and halves the CPU time of a
    small query.
    """
    _count_users(1)
    try:
        yield
    finally:
        _count_users(-1)


def _count_users(change: int) -> None:
    global _one_thread_users
    with _counting:
        before, _one_thread_users = _one_thread_users, _one_thread_users + change
        if not (before and _one_thread_users):
            with borrow() as connection:
                connection.execute("set threads = 1" if _one_thread_users else "reset threads")


def fetch_all(query: str) -> list[tuple[Any, ...]]:
    """The rows of one of our own queries over Parquet files, which fails only if a file does."""
    try:
        with borrow() as connection:
            return connection.execute(query).fetchall()
    except duckdb.Error as error:
        raise damaged(f"A Parquet file of the store cannot be read: {error}") from error


def damaged(cause: str) -> StoreError:
    first_line = cause.partition("\n")[0]
    return StoreError(f"{first_line}. If it is damaged, move it out of the store.")


@cache
def _shared(pid: int) -> Connection:
    """By process, because a database's threads do not survive a fork."""
    return connect(None)


def literal(text: object) -> str:
    """Text as an SQL string, for views and `copy`, which take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def file_list(paths: Iterable[Path]) -> str:
    """The paths as an SQL list in which no character is a wildcard."""
    return f"[{', '.join(literal(glob.escape(str(path))) for path in paths)}]"
