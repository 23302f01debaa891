"""The store at one moment: which files make up each table, live and killed runs included."""

import copy
import shutil
import tempfile
import uuid
from collections.abc import Collection
from pathlib import Path

from evalyard.results.store import layout, staging
from evalyard.results.store.backends.protocol import Entry, StoreBackend
from evalyard.results.store.writer import killed, read_record


class Snapshot:
    """It writes nothing to the store. `discard` removes its copies of journals."""

    def __init__(self, place: StoreBackend, experiment: str | None = None) -> None:
        self._place = place
        self.scratch = Path(tempfile.gettempdir(), f"evalyard-{uuid.uuid4().hex}")
        # Journals first: one that ends meanwhile has its Parquet files in place by then.
        folders = layout.journals(place, experiment)
        self._journals = [journal for folder in folders if (journal := self._stage(folder))]
        self._files: dict[str, list[Entry]] = {}
        for entry in place.entries(layout.RESULTS, layout.owned_by(experiment)):
            folder, _, name = entry.name.rpartition("/")
            if name.endswith(".parquet") and not name.startswith("."):
                self._files.setdefault(folder.rpartition("/")[2], []).append(entry)

    def of(self, experiment: str) -> "Snapshot":
        """The same moment, without the files of other experiments."""
        narrow, own = copy.copy(self), layout.owned_by(experiment)
        narrow._journals = [one for one in self._journals if one.run.experiment == experiment]
        narrow._files = {
            table: [entry for entry in entries if own(entry.name)]
            for table, entries in self._files.items()
        }
        return narrow

    def run_ids(self) -> list[str]:
        """Oldest first. They come from the files' names, so no file is opened."""
        stored = (layout.run_of(entry.name) for entry in self._files.get("runs", ()))
        return sorted({*stored, *(journal.run.run_id for journal in self._journals)})

    def files(self, table: str, run_ids: Collection[str] | None) -> list[Entry]:
        """The table's Parquet files: those of these runs, or of all."""
        entries = self._files.get(table, ())
        return [one for one in entries if run_ids is None or layout.run_of(one.name) in run_ids]

    def select(self, table: str, run_ids: Collection[str] | None) -> str:
        """SQL for the table's rows: those of these runs, or of all."""
        if table == "labels":
            rows = staging.select(table, self._place.fetch(self.files(table, run_ids)), [])
            return f"select distinct on (label_id) * from ({rows}) order by labelled_at desc"
        journals = [one for one in self._journals if run_ids is None or one.run.run_id in run_ids]
        # Only the files of runs that have a journal need to be checked against one.
        journalled = {journal.run.run_id for journal in journals}
        settled: list[Entry] = []
        reopened: list[Entry] = []
        for entry in self.files(table, run_ids):
            (reopened if layout.run_of(entry.name) in journalled else settled).append(entry)
        parts = [staging.select(table, self._place.fetch(settled), [])]
        if journals:
            parts.append(staging.select(table, self._place.fetch(reopened), journals))
        return " union all by name ".join(parts)

    def discard(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _stage(self, folder: str) -> staging.Staged | None:
        run = read_record(self._place, folder)
        if run is None:
            return None
        self.scratch.mkdir(mode=0o700, exist_ok=True)
        live = self._place.is_live(folder)
        return staging.stage(self._place, run if live else killed(run), self.scratch)
