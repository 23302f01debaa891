"""Makes a journal readable as tables, for queries on a live run and for writing its Parquet."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import to_json

from evalyard.model.run import RunRecord
from evalyard.results.store import layout
from evalyard.results.store.backends.protocol import StoreBackend
from evalyard.results.store.engine import file_list, literal
from evalyard.results.store.formats import are_current, stored_rows
from evalyard.results.store.journal import current_lines, is_of_attempt
from evalyard.results.store.rows import run_row
from evalyard.results.store.schema import ATTEMPT_TABLES, TABLES, VIEWS

_MIN_BUFFER = 1 << 20


@dataclass(frozen=True)
class Staged:
    """A copy of a journal's current lines, which stays as it is while the run goes on or ends."""

    run: RunRecord
    files: dict[str, Path]
    """Where each table's rows are. Leaving out a table that has none spares a scan of it all."""
    longest_line: int
    size: int


def stage(place: StoreBackend, run: RunRecord, scratch: Path) -> Staged | None:
    """Gives `None` if the journal ended meanwhile, in which case its rows are in Parquet."""
    folder = layout.journal_folder(run.run_id, run.experiment)
    try:
        journal = _copy(place, run, folder, scratch)
    except FileNotFoundError:
        if place.read(layout.record_file(folder)):
            raise
        return None
    return journal if place.read(layout.record_file(folder)) else None


def _copy(place: StoreBackend, run: RunRecord, folder: str, scratch: Path) -> Staged:
    segments = place.fetch(layout.segments(place.entries(folder)), scratch)
    record = to_json({"rows": {"runs": [run_row(run)]}}, inf_nan_mode="null") + b"\n"
    of_run, of_attempts = (scratch / f"{Path(folder).name}.{part}" for part in ("run", "attempts"))
    files = {table: of_run for table in TABLES if table not in ATTEMPT_TABLES}
    unseen = {table: f'"{table}":[{{'.encode() for table in ATTEMPT_TABLES}
    with of_run.open("wb") as run_lines, of_attempts.open("wb") as attempt_lines:
        longest = run_lines.write(record)
        for line in current_lines(segments):
            copy = attempt_lines if is_of_attempt(line) else run_lines
            longest = max(longest, copy.write(line))
            for table in [table for table, start in unseen.items() if start in line]:
                files[table] = of_attempts
                del unseen[table]
        return Staged(run, files, longest, run_lines.tell() + attempt_lines.tell())


def select(table: str, files: Sequence[Path], journals: Sequence[Staged]) -> str:
    """SQL for the rows in these Parquet files, as replaced and added to by these journals."""
    stored = stored_rows(table, files) if files else ""
    parts = []
    if added := _journalled(table, journals):
        parts.append(added)
    if files and (owner := _journalled("attempts" if table in ATTEMPT_TABLES else table, journals)):
        parts.append(f"from {stored} anti join ({owner}) using ({', '.join(TABLES[table].key)})")
    elif files:
        parts.append(f"from {stored}")
    if not parts or not are_current(table, files):  # It doubles the time to plan a query.
        parts.insert(0, _no_rows(table))
    return " union all by name ".join(f"({part})" for part in parts)


def _no_rows(table: str) -> str:
    """Fixes the columns and their order, and supplies those that older files lack."""
    columns = (f'null::{kind} as "{name}"' for name, kind in VIEWS[table].columns.items())
    return f"select {', '.join(columns)} where false"


def _journalled(table: str, journals: Sequence[Staged]) -> str:
    """Empty if these journals have no rows of the table."""
    rows = " union all ".join(_rows_of(table, one) for one in journals if table in one.files)
    # Each experiment of a run has the sources in its own journal.
    distinct = rows and table == "sources"
    return f"select distinct on (run_id, file) * from ({rows})" if distinct else rows


def _rows_of(table: str, journal: Staged) -> str:
    key, columns = TABLES[table]
    given = {
        "run_id": f"{literal(journal.run.run_id)} as run_id",
        "experiment": f"{literal(journal.run.experiment)} as experiment",
        "eval_id": "eval_id",
        "attempt": "attempt",
    }
    keys = ", ".join(given[name] for name in key if name in given)
    fields = ", ".join(f'"{name}" {kind}' for name, kind in columns.items() if name not in given)
    shape = literal(f"struct({table} struct({fields})[])")
    return f"""
        select {keys}, unnest(rows.{table}, max_depth := 2)
        from read_json(
            {file_list([journal.files[table]])}, format = 'newline_delimited', ignore_errors = true,
            columns = {{eval_id: 'varchar', attempt: 'bigint', rows: {shape}}},
            maximum_object_size = {max(_MIN_BUFFER, journal.longest_line + 1)},
            hive_partitioning = false
        )"""
