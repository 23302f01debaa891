"""Turns a journal into Parquet. It can be killed at any point, and done again."""

from functools import cache
from pathlib import Path

import duckdb

from evalyard.results.store import layout, staging
from evalyard.results.store.backends.protocol import StoreBackend, store_error
from evalyard.results.store.derived import derive, has_copies
from evalyard.results.store.engine import Connection, borrow, connect, literal, one_thread
from evalyard.results.store.formats import metadata_of, note_current
from evalyard.results.store.schema import TABLES

_OPTIONS = "format parquet, compression zstd, row_group_size 16384, row_group_size_bytes '16MB'"
_MAY_SPILL_BYTES = 64 << 20
_empty_files: dict[str, bytes] = {}
"""By table, its file when it has no rows, as most of an experiment's tables do."""


def write_tables(place: StoreBackend, journal: staging.Staged, scratch_dir: Path) -> None:
    """Writes the run's file of each table: what that file held, updated by the journal."""
    run = journal.run
    entries = place.entries(layout.RESULTS, layout.owned_by(run.experiment))
    stored = {entry.name: entry for entry in entries}
    names = {t: layout.parquet_file(t, run.run_id, run.experiment, run.project) for t in TABLES}

    @cache
    def rows_of(table: str) -> str:
        earlier = [stored[names[table]]] if names[table] in stored else []
        return staging.select(table, place.fetch(earlier, scratch_dir), [journal])

    size = journal.size + sum(stored[name].size for name in names.values() if name in stored)
    with one_thread(), _connect(size, scratch_dir) as connection:
        connection.execute("set session preserve_insertion_order = false")
        for table, name in names.items():
            file, is_empty = scratch_dir / table, table not in journal.files and name not in stored
            if is_empty and table in _empty_files:
                file.write_bytes(_empty_files[table])
                continue
            rows = derive(table, rows_of, has_copies(run))
            options = f"{_OPTIONS}, {metadata_of(table)}"
            try:
                connection.execute(f"copy ({rows}) to {literal(file)} ({options})")
            except duckdb.Error as error:
                raise store_error(place, "written", error) from error
            if is_empty:
                _empty_files[table] = file.read_bytes()
    for table, name in names.items():
        place.publish(scratch_dir / table, name)
        if not place.remote:
            note_current(table, Path(place.location, name).absolute())


def _connect(size: int, scratch_dir: Path) -> Connection:
    """The shared database has no folder to spill to."""
    return borrow() if size < _MAY_SPILL_BYTES else connect(scratch_dir / "spill", threads=1)
