"""An experiment's record of a run: what is stored, who is told, and what is still open."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalyard.flows.pending import PendingAttempts
from evalyard.flows.stops import StopCause
from evalyard.model.attempt import AttemptResult
from evalyard.model.run import RunRecord
from evalyard.model.summary import RunSummary
from evalyard.project.plan import Plan, Wanted
from evalyard.reporters.dispatch import Dispatcher
from evalyard.results.store.journal import Journal
from evalyard.results.store.writer import Store
from evalyard.runtime.git import Checkout, checkout_of
from evalyard.runtime.threads import in_thread
from evalyard.tasks.tries import Attempt

if TYPE_CHECKING:
    from evalyard.results.analysis.leaderboard import Summarised


async def append(store: Store, journal: Journal, result: AttemptResult) -> None:
    """Writes a line of the journal. Only a remote store is worth a thread."""
    if store.remote:
        await in_thread(journal.append, result)
    else:
        journal.append(result)


class ExperimentRecorder:
    """Puts each result in the journal and tells the reporters. At the end it writes Parquet."""

    def __init__(
        self, plan: Plan, pending: PendingAttempts, store: Store, reporters: Dispatcher
    ) -> None:
        self.plan = plan
        self.pending = pending
        self.experiment = pending.experiment
        self.result_store = store
        self.open = {(each.id, number): (each, number) for each, number in pending.wanted}
        """The planned attempts that have no row yet, in order."""
        self.summarised: Summarised | None = None
        """Set when it has finished."""
        self.on_result: Callable[[AttemptResult], None] | None = None
        self.evals = {each.id: each for each in self.experiment.evals}
        self._reporters = reporters
        self.record = self._first_record()
        self.writer = store.begin(self.record, plan.sources)
        self._copy_reused()

    @property
    def rest(self) -> list[Wanted]:
        return list(self.open.values())

    def update(self, **fields: Any) -> None:
        """Changes the run's record."""
        self.record = self.record.model_copy(update=fields)
        self.writer.update(self.record)

    async def store(self, result: AttemptResult) -> None:
        await append(self.result_store, self.writer, result)
        if result.purpose in ("planned", "confirm"):  # The rest are not the experiment's own.
            self.report(result)

    def report(self, result: AttemptResult) -> None:
        """Tells the reporters of a result that is stored."""
        self.open.pop((result.eval_id, result.attempt), None)
        if self.on_result:
            self.on_result(result)
        self._reporters.eval_complete(result, self.evals[result.eval_id].case.definition.reporters)

    def unmade(self, wanted: Wanted, **fields: Any) -> AttemptResult:
        """The result of an attempt that did not run."""
        return Attempt(self.plan.run_id, self.experiment, *wanted).result(**fields)

    async def finish(self, stop: StopCause | None = None) -> RunSummary:
        """Gives each open attempt a row, writes the Parquet files, and sums them up."""
        return await in_thread(self._finish, stop)

    def _finish(self, stop: StopCause | None) -> RunSummary:
        from evalyard.reporters.markdown import Markdown
        from evalyard.results.analysis.summary import summarise_experiment, summarise_run
        from evalyard.results.store.reader import Results

        for wanted in self.rest:
            self.writer.append(self.unmade(wanted, stop_reason=stop and stop.reason))
        status, message = stop or ("completed", None)
        if self.pending.eliminated:
            status, message = "eliminated", self.record.stop_message
        ended_at = self.record.ended_at or datetime.now(UTC)
        ending = {"status": status, "stop_message": message, "ended_at": ended_at}
        self.record = self.record.model_copy(update=ending)
        self.writer.finish(self.record)
        run_id, id = self.plan.run_id, self.experiment.id
        with Results(self.result_store, experiment=id) as results:
            trends = any(isinstance(one, Markdown) for one in self.plan.project.config.reporters)
            (stored,) = results.runs(id, run_id)
            self.summarised = summarise_experiment(results, stored, trends=trends)
        return summarise_run(run_id, [self.summarised])

    def _first_record(self) -> RunRecord:
        experiment = self.experiment
        now: dict[str, Any] = {
            "settings": experiment.settings,
            "timeout_override": self.plan.request.timeout,
        }
        if earlier := self.pending.earlier:
            if not self.pending.eliminated:
                now |= {"status": "running", "stop_message": None}
            if self.pending.has_work:
                now |= {"ended_at": None, "findings": None, "base": None}
            return earlier.model_copy(update=now)
        return RunRecord(
            run_id=self.plan.run_id,
            experiment=experiment.id,
            project=self.plan.project.identity.id,
            project_name=self.plan.project.identity.name,
            started_at=datetime.now(UTC),
            **_checkout(self.plan.project.root, self.plan.run_id)._asdict(),
            eval_ids=() if self.pending.bisection else tuple(self.evals),
            bisection=self.pending.bisection,
            filtered=experiment.filtered or bool(self.pending.bisection),
            reused=len(self.pending.reused),
            replayed=self.plan.request.replay,
            **now,
        )

    def _copy_reused(self) -> None:
        if not self.pending.reused:
            return
        from evalyard.results.store.reader import Results

        with Results(self.result_store, experiment=self.experiment.id) as results:
            for run_id, ids in self.pending.reused_by_run().items():
                for old in results.each_attempt(run_id, self.experiment.id, ids):
                    if old.purpose == "planned":
                        origin = {
                            "run_id": self.plan.run_id,
                            "cached_from": old.cached_from or run_id,
                            "model_calls": (),
                        }
                        result = old.model_copy(update=origin)
                        self.writer.append(result)
                        self.report(result)


@lru_cache(maxsize=1)
def _checkout(root: Path, run_id: str) -> Checkout:
    """Asks git once for all the experiments of a run."""
    return checkout_of(root)
