"""The store at one moment: which files make up each table, live and killed runs included."""

import copy
import shutil
import tempfile
import uuid
from collections.abc import Collection
from functools import partial
from pathlib import Path

from evalyard.model.run import RunRecord
from evalyard.results.store import derived, layout, staging
from evalyard.results.store.backends.protocol import Entry
from evalyard.results.store.engine import fetch_all
from evalyard.results.store.schema import RECORDED
from evalyard.results.store.writer import Store, killed, read_record


class Snapshot:
    """It writes nothing to the store. `discard` removes its copies of journals."""

    def __init__(self, store: Store, experiment: str | None = None) -> None:
        place, scope = store.place, store.scope
        self._place = place
        self._experiment = experiment
        self.scratch = Path(tempfile.gettempdir(), f"evalyard-{uuid.uuid4().hex}")
        is_own = scope.owner_test(place) if scope else lambda run_id, project: True
        # Journals first: one that ends meanwhile has its Parquet files in place by then.
        journals = {}
        for folder in layout.journals(place, experiment):
            run = read_record(place, folder)
            wanted = run and (run.project is None or is_own(run.run_id, run.project))
            if run and wanted and (journal := self._stage(folder, run)):
                journals[folder] = journal
        files = layout.parquet_files(place, experiment)
        records = [one.name for one in files if layout.table_of(one.name) == "runs"]
        every = {layout.run_of(name): layout.project_of(name) for name in records}
        every |= {one.run.run_id: one.run.project for one in journals.values()}

        own = {run_id for run_id, id in every.items() if id and is_own(run_id, id)}
        old = {run_id for run_id, id in every.items() if id is None}
        own |= scope.own_old_runs(place, old, files, bool(own)) if scope else old
        self.projects = {run_id: every[run_id] for run_id in own}
        """By run id, the id of the run's project."""
        self.other_projects = {id for run_id, id in every.items() if id and run_id not in own}
        self._journals = [one for one in journals.values() if one.run.run_id in own]
        # A file whose run has no record is what a `prune` that was killed has left.
        parts = layout.parts_of(
            name for name in (*journals, *records) if layout.run_of(name) in own
        )
        self._files: dict[str, list[Entry]] = {}
        for entry in files:
            if layout.part_of(entry.name) in parts:
                self._files.setdefault(layout.table_of(entry.name), []).append(entry)

    def of(self, experiment: str) -> "Snapshot":
        """The same moment, without the files of other experiments."""
        if experiment == self._experiment:
            return self
        narrow, own = copy.copy(self), layout.owned_by(experiment)
        narrow._experiment = experiment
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

    def select(self, view: str, run_ids: Collection[str] | None) -> str:
        """SQL for the view's rows: those of these runs, or of all."""
        if view == "labels":
            rows = staging.select(view, self._place.fetch(self.files(view, run_ids)), [])
            return f"select distinct on (label_id) * from ({rows}) order by labelled_at desc"
        if view == derived.RATED:
            tables = {table: self.select(table, run_ids) for table in ("attempts", "runs")}
            return derived.RATED_ATTEMPTS.format(**tables)
        if view not in derived.DERIVED:
            return self._stored(view, run_ids)
        chosen = set(self.projects if run_ids is None else self.projects.keys() & run_ids)
        old = {run_id for run_id in chosen if self.projects[run_id] is None}
        live = [one.run for one in self._journals if one.run.run_id in chosen]
        underived = old | {run.run_id for run in live}
        copying = self._with_copies(old, live) if view in RECORDED else set()
        parts = [self._stored(view, chosen - underived)]
        for ids, with_copies in ((underived - copying, False), (copying, True)):
            if ids:
                stored = partial(self._stored, run_ids=ids)
                parts.append(f"({derived.derive(view, stored, with_copies)})")
        return " union all by name ".join(parts)

    def discard(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _stored(self, table: str, run_ids: Collection[str] | None) -> str:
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

    def _with_copies(self, old: set[str], live: list[RunRecord]) -> set[str]:
        """Few runs have any, and the others are spared a join."""
        found = {run.run_id for run in live if derived.has_copies(run)}
        if files := self.files("runs", old):
            runs = staging.select("runs", self._place.fetch(files), [])
            query = f"select run_id from ({runs}) where {derived.HAS_COPIES}"
            found.update(run_id for (run_id,) in fetch_all(query))
        return found

    def _stage(self, folder: str, run: RunRecord) -> staging.Staged | None:
        self.scratch.mkdir(mode=0o700, exist_ok=True)
        live = self._place.is_live(folder)
        return staging.stage(self._place, run if live else killed(run), self.scratch)
