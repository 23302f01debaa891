"""Makes a journal readable as tables, for queries on a live run and for writing its Parquet."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from pydantic_core import to_json

from evalyard.model.run import RunRecord
from evalyard.results import layout
from evalyard.results.engine import file_list, literal
from evalyard.results.journal import current_lines
from evalyard.results.places.protocol import Place
from evalyard.results.rows import run_row
from evalyard.results.schema import ATTEMPT_TABLES, TABLES

_MIN_BUFFER = 1 << 20


@dataclass(frozen=True)
class Staged:
    """A copy of a journal's current lines, which stays as it is while the run goes on or ends."""

    run: RunRecord
    file: Path
    longest_line: int


def stage(place: Place, run: RunRecord, scratch: Path) -> Staged | None:
    """Gives `None` if the journal ended meanwhile, in which case its rows are in Parquet."""
    folder = layout.journal_folder(run.run_id, run.experiment)
    try:
        journal = _copy(place, run, folder, scratch)
    except FileNotFoundError:
        if place.read(layout.record_file(folder)):
            raise
        return None
    return journal if place.read(layout.record_file(folder)) else None


def _copy(place: Place, run: RunRecord, folder: str, scratch: Path) -> Staged:
    segments = place.fetch(layout.segments(place.entries(folder)), scratch)
    record = to_json({"rows": {"runs": [run_row(run)]}}, inf_nan_mode="null") + b"\n"
    file = scratch / Path(folder).name
    with file.open("wb") as copy:
        longest = max(map(copy.write, chain([record], current_lines(segments))))
    return Staged(run, file, longest)


def select(table: str, files: Sequence[Path], journals: Sequence[Staged]) -> str:
    """SQL for the rows in these Parquet files, as replaced and added to by these journals."""
    stored = f"read_parquet({file_list(files)}, union_by_name = true, hive_partitioning = false)"
    parts = [_no_rows(table)]
    if journals:
        parts.append(_journalled(table, journals))
    if files and journals:
        owner = _journalled("attempts" if table in ATTEMPT_TABLES else table, journals)
        parts.append(f"from {stored} anti join ({owner}) using ({', '.join(TABLES[table].key)})")
    elif files:
        parts.append(f"from {stored}")
    return " union all by name ".join(f"({part})" for part in parts)


def _no_rows(table: str) -> str:
    """Fixes the columns and their order, and supplies those that older files lack."""
    columns = (f'null::{kind} as "{name}"' for name, kind in TABLES[table].columns.items())
    return f"select {', '.join(columns)} where false"


def _journalled(table: str, journals: Sequence[Staged]) -> str:
    rows = " union all ".join(_rows_of(table, journal) for journal in journals)
    # Each experiment of a run has the sources in its own journal.
    return f"select distinct on (run_id, file) * from ({rows})" if table == "sources" else rows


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
            {file_list([journal.file])}, format = 'newline_delimited', ignore_errors = true,
            columns = {{eval_id: 'varchar', attempt: 'bigint', rows: {shape}}},
            maximum_object_size = {max(_MIN_BUFFER, journal.longest_line + 1)},
            hive_partitioning = false
        )"""
