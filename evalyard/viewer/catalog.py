"""The store at one moment, as the pages see it. What several of them need is read once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any, TypeVar, cast

from evalyard.model.attempt import AttemptResult
from evalyard.model.base import StoredModel
from evalyard.model.comparison import Comparison
from evalyard.model.run import RunRecord, RunStatus
from evalyard.model.summary import ExperimentSummary
from evalyard.results.analysis.comparison import compare_runs
from evalyard.results.analysis.summary import summarise
from evalyard.results.analysis.trends import TrendPoint, trend
from evalyard.results.store.reader import Results
from evalyard.results.store.writer import Store

T = TypeVar("T")
_BATCH = 500


class CatalogEntry(StoredModel):
    """A row of `runs` without its list of evals, which may be long."""

    run_id: str
    experiment: str
    status: RunStatus
    started_at: datetime
    ended_at: datetime | None = None
    git_commit: str | None = None
    flow_run_url: str | None = None
    filtered: bool = False
    reused: int = 0
    rescored_from: str | None = None
    replayed: bool | None = None
    agent: str
    model: str | None = None
    description: str | None = None
    runs: int

    @property
    def whole(self) -> bool:
        return self.status == "completed" and not (
            self.filtered or self.rescored_from or self.replayed
        )


class Catalog:
    """It is for one thread at a time. `last` keeps only each experiment's newest runs."""

    def __init__(self, store: Store, last: int | None = None) -> None:
        # Stamped first, so that a change made meanwhile is noticed next time.
        self.stamp = store.stamp()
        self.results = Results(store)
        self._last = last
        self._points: dict[CatalogEntry, TrendPoint] = {}
        self._kept: dict[tuple[object, str], Any] = {}
        self.summary = lru_cache(maxsize=4)(self._summary)
        self.comparison = lru_cache(maxsize=4)(self._comparison)
        self.source = lru_cache(maxsize=256)(self.results.source)

    def refreshed(self) -> "Catalog":
        """This catalog or, if the store has changed, a new one. The old one is then closed."""
        if self.results.store.stamp() == self.stamp:
            return self
        fresh = Catalog(self.results.store)
        fresh._points = {entry: point for entry, point in self._points.items() if entry.ended_at}
        fresh._kept = {
            (read, name): value
            for (read, name), value in self._kept.items()
            if fresh.experiments.get(name) == self.experiments[name]
            and all(entry.status != "running" for entry in self.experiments[name])
        }
        self.results.close()
        return fresh

    @cached_property
    def experiments(self) -> dict[str, list[CatalogEntry]]:
        """Each experiment's runs, oldest first."""
        query = (
            f"select {', '.join(CatalogEntry.model_fields)} from runs order by experiment, run_id"
        )
        found = defaultdict(list)
        for row in self.results.rows(query):
            found[row["experiment"]].append(CatalogEntry.model_validate(row))
        return {
            name: max(entries[-(self._last or 0) :], current(entries), key=len)
            for name, entries in found.items()
        }

    @cached_property
    def entries(self) -> dict[tuple[str, str], CatalogEntry]:
        """By run id and experiment."""
        runs = self.experiments.values()
        return {(entry.run_id, entry.experiment): entry for entries in runs for entry in entries}

    @cached_property
    def points(self) -> dict[CatalogEntry, TrendPoint]:
        """The rate and cost of every run."""
        if missing := [entry for entry in self.entries.values() if entry not in self._points]:
            found = trend(self.results, run_ids={entry.run_id for entry in missing})
            by_key = {(point.run_id, point.experiment): point for point in found}
            self._points |= {one: by_key[one.run_id, one.experiment] for one in missing}
        return self._points

    def count_runs(self) -> int:
        """How many the store holds, whatever `last` is."""
        return len(self.results.execute("select distinct run_id from runs").fetchall())

    def record(self, entry: CatalogEntry) -> RunRecord:
        return self.results.runs(entry.experiment, entry.run_id)[0]

    def kept(self, read: Callable[["Catalog", str], T], experiment: str) -> T:
        """What `read` gives for this experiment, read again only once its runs have changed."""
        if (read, experiment) not in self._kept:
            self._kept[read, experiment] = read(self, experiment)
        return cast(T, self._kept[read, experiment])

    def attempts(
        self, entry: CatalogEntry, eval_ids: Sequence[str]
    ) -> Iterator[list[AttemptResult]]:
        """The whole attempts of each of these evals in turn, read a batch at a time."""
        size = max(1, _BATCH // entry.runs)
        for batch in (eval_ids[at : at + size] for at in range(0, len(eval_ids), size)):
            found: dict[str, list[AttemptResult]] = {eval_id: [] for eval_id in batch}
            for result in self.results.attempts(entry.run_id, entry.experiment, batch):
                found[result.eval_id].append(result)
            yield from found.values()

    def _summary(self, entry: CatalogEntry) -> ExperimentSummary:
        return summarise(self.results, entry.run_id, entry.experiment).experiments[0]

    def _comparison(self, a: CatalogEntry, b: CatalogEntry) -> Comparison:
        return compare_runs(self.results, self.record(a), self.record(b))


def current(entries: list[CatalogEntry]) -> list[CatalogEntry]:
    """The newest whole run and those after it."""
    return entries[max((at for at, entry in enumerate(entries) if entry.whole), default=0) :]
