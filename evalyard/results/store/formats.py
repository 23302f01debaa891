"""Reads the format version of Parquet files, and brings older rows up to today's."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import duckdb

from evalyard.results.store.engine import borrow, file_list
from evalyard.results.store.schema import FORMAT_KEY, FORMAT_VERSION, VIEWS, check_format
from evalyard.runtime.digest import digest

MIGRATIONS: dict[int, dict[str, str]] = {}
"""For each version, by table, a query that turns its `{rows}` into those of the next version.

They apply as the files are read, so no stored file is ever rewritten. A new column or table needs
neither a migration nor a new version.
"""

_COLUMNS_KEY = "evalyard_columns"


class _Stamp(NamedTuple):
    """What a file's metadata says: its format's version and, maybe, the digest of its columns."""

    version: int = FORMAT_VERSION
    columns: str | None = None


_stamps: dict[tuple[Path, int], _Stamp] = {}
"""By each file's path and the time of its last change."""


def metadata_of(table: str) -> str:
    """The option of DuckDB's `copy` for a file that has exactly today's columns of the table."""
    return f"kv_metadata {{{FORMAT_KEY}: '{FORMAT_VERSION}', {_COLUMNS_KEY}: '{_columns(table)}'}}"


def note_current(table: str, file: Path) -> None:
    """Spares reading the metadata of a file that this process has just written."""
    _stamps[file, _changed_at(file)] = _Stamp(FORMAT_VERSION, _columns(table))


def are_current(table: str, files: Sequence[Path]) -> bool:
    """Whether they all have exactly today's columns, so that a query need not supply any."""
    return set(_stamps_of(files).values()) <= {_Stamp(FORMAT_VERSION, _columns(table))}


def stored_rows(table: str, files: Sequence[Path]) -> str:
    """SQL for the rows of these files, in today's format. A newer format is a `StoreError`."""
    parts = []
    for version, group in by_version(files).items():
        options = "union_by_name = true, hive_partitioning = false"
        rows = f"from read_parquet({file_list(group)}, {options})"
        for step in range(version, FORMAT_VERSION):
            rows = MIGRATIONS[step].get(table, "from {rows}").format(rows=f"({rows})")
        parts.append(f"({rows})")
    return f"({' union all by name '.join(parts)})"


def by_version(files: Sequence[Path]) -> dict[int, list[Path]]:
    groups = defaultdict(list)
    for file, stamp in _stamps_of(files).items():
        groups[stamp.version].append(file)
    return groups


def _stamps_of(files: Sequence[Path]) -> dict[Path, _Stamp]:
    """A file that cannot be read counts as today's, so that the query on it names the damage."""
    keys = {file: (file, _changed_at(file)) for file in files}
    if unread := [file for file, key in keys.items() if key not in _stamps]:
        query = f"select file_name, key, value from parquet_kv_metadata({file_list(unread)})"
        with suppress(duckdb.Error), borrow() as connection:
            stated = {
                (name, key.decode(errors="replace")): value.decode(errors="replace")
                for name, key, value in connection.execute(query).fetchall()
            }
            for file in unread:
                version = check_format(stated.get((str(file), FORMAT_KEY), "1"), file)
                _stamps[keys[file]] = _Stamp(version, stated.get((str(file), _COLUMNS_KEY)))
    return {file: _stamps.get(key, _Stamp()) for file, key in keys.items()}


@cache
def _columns(table: str) -> str:
    return digest(repr(VIEWS[table].columns))


def _changed_at(file: Path) -> int:
    with suppress(OSError):
        return file.stat().st_mtime_ns
    return 0
