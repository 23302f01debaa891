"""Reads the format version of Parquet files, and brings older rows up to today's."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import duckdb

from evalyard.results.store.engine import borrow, file_list
from evalyard.results.store.schema import FORMAT_KEY, FORMAT_VERSION, check_format

MIGRATIONS: dict[int, dict[str, str]] = {}
"""For each version, by table, a query that turns its `{rows}` into those of the next version.

They apply as the files are read, so no stored file is ever rewritten. A new column or table needs
neither a migration nor a new version.
"""

_versions: dict[tuple[Path, int], int] = {}
"""By each file's path and the time of its last change."""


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
    """A file that cannot be read counts as today's, so that the query on it names the damage."""
    keys = {file: (file, _changed_at(file)) for file in files}
    if unread := [file for file, key in keys.items() if key not in _versions]:
        query = f"select file_name, value from parquet_kv_metadata({file_list(unread)})"
        with suppress(duckdb.Error), borrow() as connection:
            found = connection.execute(f"{query} where key = '{FORMAT_KEY}'").fetchall()
            stated = {name: value.decode(errors="replace") for name, value in found}
            for file in unread:
                _versions[keys[file]] = check_format(stated.get(str(file), "1"), file)
    groups = defaultdict(list)
    for file, key in keys.items():
        groups[_versions.get(key, FORMAT_VERSION)].append(file)
    return groups


def _changed_at(file: Path) -> int:
    with suppress(OSError):
        return file.stat().st_mtime_ns
    return 0
