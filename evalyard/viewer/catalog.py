"""The store at one moment, as the pages see it. What several of them need is read once."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeVar, cast

from evalyard.model.attempt import AttemptResult
from evalyard.model.comparison import Comparison
from evalyard.model.run import RunRecord
from evalyard.model.summary import ExperimentSummary
from evalyard.project.plan import Project
from evalyard.results.analysis.comparison import compare_runs
from evalyard.results.analysis.summary import summarise_experiment
from evalyard.results.analysis.trends import TrendPoint, trend
from evalyard.results.store import lineage
from evalyard.results.store.reader import Results
from evalyard.results.store.writer import Store

T = TypeVar("T")
_BATCH = 500
_WITHOUT_A_WHOLE_RUN = 30
"""How far back verdicts are looked for in an experiment that has only run in parts."""


class CatalogEntry(RunRecord):
    """A run's record without its list of evals, which may be long."""

    eval_ids: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash((self.run_id, self.experiment))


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
            if fresh.stored.get(name) == self.stored[name]
            and all(entry.status != "running" for entry in self.stored[name])
        }
        self.results.close()
        return fresh

    @property
    def project(self) -> Project | None:
        """`None` for a store that is viewed without its project's files."""
        scope = self.results.store.scope
        return scope.project if scope and isinstance(scope.project, Project) else None

    @cached_property
    def stored(self) -> dict[str, list[CatalogEntry]]:
        """Each experiment's runs, oldest first, whatever `last` is."""
        query = "select * exclude (eval_ids) from runs order by experiment, run_id"
        found = defaultdict(list)
        for row in self.results.rows(query):
            found[row["experiment"]].append(CatalogEntry.model_validate(row))
        return dict(found)

    @cached_property
    def experiments(self) -> dict[str, list[CatalogEntry]]:
        """Those of the stored runs that have pages: the `last`, and all that verdicts come from."""
        found = {}
        for name, entries in self.stored.items():
            kept = set(entries[-(self._last or 0) :])
            for head in heads(entries):
                kept.update(current(entries, head))
            found[name] = [entry for entry in entries if entry in kept]
        return found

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
        return len({entry.run_id for entries in self.stored.values() for entry in entries})

    def record(self, entry: CatalogEntry) -> RunRecord:
        return self.results.runs(entry.experiment, entry.run_id)[0]

    def eval_ids(self, entry: CatalogEntry) -> Sequence[str]:
        """The evals that the run may have attempts of."""
        return [entry.bisection.eval_id] if entry.bisection else self.record(entry).eval_ids

    def kept(self, read: Callable[["Catalog", str], T], experiment: str) -> T:
        """What `read` gives for this experiment, read again only once its runs have changed."""
        if (read, experiment) not in self._kept:
            self._kept[read, experiment] = read(self, experiment)
        return cast(T, self._kept[read, experiment])

    def attempts(self, entry: CatalogEntry, eval_ids: Sequence[str]) -> Iterator[AttemptResult]:
        """The whole attempts of these evals, by eval and number."""
        return self.results.each_attempt(entry.run_id, entry.experiment, eval_ids)

    def picked(self, entry: CatalogEntry, numbers: Mapping[str, int]) -> Iterator[AttemptResult]:
        """One whole attempt of each of these evals, in their order."""
        return self.results.each_attempt(entry.run_id, entry.experiment, list(numbers), numbers)

    def outlines(
        self, entry: CatalogEntry, eval_ids: Sequence[str], *tables: str
    ) -> Iterator[list[AttemptResult]]:
        """The attempts of each of these evals in turn, with only what these `tables` add."""
        size = max(1, _BATCH // entry.settings.runs)
        for batch in (eval_ids[at : at + size] for at in range(0, len(eval_ids), size)):
            found: dict[str, list[AttemptResult]] = {eval_id: [] for eval_id in batch}
            key = entry.run_id, entry.experiment
            for result in self.results.attempts(*key, batch, tables=tables):
                found[result.eval_id].append(result)
            yield from found.values()

    def _summary(self, entry: CatalogEntry) -> ExperimentSummary:
        results = self.results.of(entry.experiment)
        return summarise_experiment(results, self.record(entry), trends=True).summary

    def _comparison(self, a: CatalogEntry, b: CatalogEntry) -> Comparison:
        return compare_runs(self.results, self.record(a), self.record(b))


def latest(entries: Sequence[CatalogEntry]) -> CatalogEntry:
    """The run that stands for an experiment: its newest, unless that only searched for a commit."""
    return next((entry for entry in reversed(entries) if not entry.bisection), entries[-1])


def heads(entries: Sequence[CatalogEntry]) -> list[CatalogEntry]:
    """The latest run and, if that is another, the newest in which the base branch's agent ran.

    A replay, a rescoring or a run on a branch must not hide what happened last night.
    """
    last = latest(entries)
    on_base = (one for one in reversed(entries) if one.is_history and lineage.on_base(one, last))
    return list(dict.fromkeys([last, next(on_base, last)]))


def history(entries: Sequence[CatalogEntry], run: CatalogEntry) -> list[CatalogEntry]:
    """The earlier runs that this one rests on, oldest first."""
    return [one for one in entries if one.run_id < run.run_id and lineage.precedes(one, run)]


def current(entries: Sequence[CatalogEntry], run: CatalogEntry) -> list[CatalogEntry]:
    """The run and its history back to the newest whole run, oldest first."""
    runs = [*history(entries, run), run]
    whole = [at for at, entry in enumerate(runs) if entry.is_whole]
    if whole:
        return runs[whole[-1] :]
    return runs[-_WITHOUT_A_WHOLE_RUN:]
