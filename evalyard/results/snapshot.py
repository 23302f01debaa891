"""The store at one moment: which files make up each table, live and killed runs included."""

import shutil
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from evalyard.results import layout, staging
from evalyard.results.places.protocol import Entry, Place
from evalyard.results.store import killed, read_record


class Snapshot:
    """It writes nothing to the store. `discard` removes its copies of journals."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self.scratch = Path(tempfile.gettempdir(), f"evalyard-{uuid.uuid4().hex}")
        # Journals first: one that ends meanwhile has its Parquet files in place by then.
        self._journals = [
            journal for folder in layout.journals(place) if (journal := self._stage(folder))
        ]
        self._files: dict[str, list[Entry]] = defaultdict(list)
        for entry in place.entries(layout.RESULTS):
            folder, _, name = entry.name.rpartition("/")
            if name.endswith(".parquet") and not name.startswith("."):
                self._files[folder].append(entry)

    def select(self, table: str, run_ids: Collection[str] | None) -> str:
        """SQL for the table's rows: those of these runs, or of all."""
        journals, files = self._journals, self._files[f"{layout.RESULTS}/{table}"]
        if run_ids is not None:
            wanted = set(map(layout.safe, run_ids))
            journals = [journal for journal in journals if journal.run.run_id in run_ids]
            files = [entry for entry in files if layout.run_of(entry.name) in wanted]
        # Only the files of runs that have a journal need to be checked against one.
        open_runs = {layout.safe(journal.run.run_id) for journal in journals}
        settled = [entry for entry in files if layout.run_of(entry.name) not in open_runs]
        reopened = [entry for entry in files if layout.run_of(entry.name) in open_runs]
        rows = staging.select(table, self._place.fetch(settled), [])
        if journals:
            rows += (
                f" union all by name {staging.select(table, self._place.fetch(reopened), journals)}"
            )
        return rows

    def discard(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _stage(self, folder: str) -> staging.Staged | None:
        run = read_record(self._place, folder)
        if run is None:
            return None
        self.scratch.mkdir(mode=0o700, exist_ok=True)
        live = self._place.is_live(folder)
        return staging.stage(self._place, run if live else killed(run), self.scratch)
