"""Removes runs from a store, and the files that nothing refers to. It can be killed at any point.

A run's files of the table `runs` go first. Readers pass over the rest from then on, and the next
removal finds it.
"""

import re
import tempfile
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalyard.results.store import layout, side_files
from evalyard.results.store.backends.protocol import Entry, StoreBackend
from evalyard.results.store.engine import fetch_all, file_list, literal
from evalyard.results.store.schema import TABLES

_FILES_AT_ONCE = 200


@dataclass(frozen=True)
class Removal:
    """The files to remove: those of some runs, by run id, and those that are then of no use."""

    of_runs: dict[str, list[Entry]]
    loose: list[Entry]

    @property
    def files(self) -> list[Entry]:
        return [*(entry for entries in self.of_runs.values() for entry in entries), *self.loose]


def plan_removal(place: StoreBackend, run_ids: Collection[str]) -> Removal:
    """It changes nothing."""
    # In this order, a file whose run is still being written is seen with its journal or its record.
    side = [one for one in place.entries(side_files.FOLDER) if side_files.is_name(one.name)]
    files = _files_of_runs(place)
    journals = layout.journals(place)
    records = [one.name for one in place.entries(f"{layout.RESULTS}/runs")]
    present = layout.parts_of([*journals, *records])

    of_runs, loose = defaultdict(list), []
    for entry in files:
        if (run_id := layout.run_of(entry.name)) in run_ids:
            of_runs[run_id].append(entry)
        elif layout.part_of(entry.name) not in present:
            loose.append(entry)
    removal = Removal(dict(of_runs), loose)
    if not side:
        return removal
    going = removal.files
    unused = {one.name for one in side}
    if any(map(place.is_live, journals)):
        # A live run writes a side file just before the line that names it.
        unused &= _named_in(place, [one for one in going if one.name.endswith(".parquet")])
    if unused:
        unused -= _named_by_others(place, {one.name for one in going})
    return Removal(removal.of_runs, [*loose, *(one for one in side if one.name in unused)])


def _files_of_runs(place: StoreBackend) -> list[Entry]:
    """The store may be a folder that also holds the user's own files.

    A file of `sources` has too plain a name to be known by, so it comes, and goes, before the rest.
    """
    tables = [one for one in layout.parquet_files(place) if layout.table_of(one.name) in TABLES]
    ours = [one for one in (*tables, *place.entries(layout.SAMPLES)) if layout.is_ours(one.name)]
    sources = {layout.parquet_file("sources", layout.run_of(one.name), "") for one in ours}
    return [one for one in tables if one.name in sources] + ours


def remove(place: StoreBackend, removal: Removal) -> Removal:
    """Gives what was removed. It spares what was resumed, labelled or written again meanwhile."""
    removed: dict[str, list[Entry]] = {}
    # Newest first, so that no run outlasts one that it refers to.
    for run_id, entries in sorted(removal.of_runs.items(), reverse=True):
        with place.scratch_dir():
            labels = [one.name for one in place.entries(f"{layout.RESULTS}/labels")]
            if run_id in map(layout.run_of, (*layout.journals(place), *labels)):
                return Removal(removed, [])  # It may refer to any of the rest.
            for entry in sorted(entries, key=lambda one: layout.table_of(one.name) != "runs"):
                place.remove(entry.name)
        removed[run_id] = entries
    unchanged = set(place.entries(side_files.FOLDER))
    loose = [one for one in removal.loose if one in unchanged or not side_files.is_name(one.name)]
    for entry in loose:
        place.remove(entry.name)
    return Removal(removed, loose)


def _named_by_others(place: StoreBackend, going: Collection[str]) -> set[str]:
    """Journals first: one that ends meanwhile has its Parquet files in place by then."""
    named = set()
    for entry in layout.segments(place.entries(layout.JOURNALS)):
        found = re.findall(side_files.NAME.encode(), place.read(entry.name) or b"")
        named |= {name.decode() for name in found}
    staying = [one for one in layout.parquet_files(place) if one.name not in going]
    return named | _named_in(place, staying)


def _named_in(place: StoreBackend, files: Sequence[Entry]) -> set[str]:
    """The side files that any text in these Parquet files names."""
    by_table = defaultdict(list)
    for entry in files:
        by_table[layout.table_of(entry.name)].append(entry)
    named = set()
    for entries in by_table.values():
        for start in range(0, len(entries), _FILES_AT_ONCE):
            with tempfile.TemporaryDirectory(prefix="evalyard-") as scratch:
                paths = place.fetch(entries[start : start + _FILES_AT_ONCE], Path(scratch))
                rows = fetch_all(f"""
                    select distinct unnest(regexp_extract_all(text, {literal(side_files.NAME)}))
                    from (
                        select concat(*columns(*)) as text from (
                            select columns(*)::varchar from read_parquet(
                                {file_list(paths)}, union_by_name = true, hive_partitioning = false
                            )
                        )
                    ) where contains(text, '{side_files.FOLDER}/')
                """)
                named |= {name for (name,) in rows}
    return named
