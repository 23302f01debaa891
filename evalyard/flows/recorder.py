"""An experiment's account of a run: what is stored, who is told, and what is still open."""

import subprocess
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from evalyard.flows.pending import PendingAttempts
from evalyard.flows.stops import StopCause
from evalyard.model.attempt import AttemptResult
from evalyard.model.run import RunRecord
from evalyard.model.summary import RunSummary
from evalyard.project.plan import Plan, PlannedEval
from evalyard.reporters.dispatch import Dispatcher
from evalyard.results.store.journal import Journal
from evalyard.results.store.sanitize import sanitize
from evalyard.results.store.writer import Store
from evalyard.runtime.threads import in_thread
from evalyard.tasks.job import Attempt


async def write(store: Store, journal: Journal, result: AttemptResult) -> None:
    if store.remote:
        await in_thread(journal.append, result)
    else:
        journal.append(result)


class ExperimentRecorder:
    def __init__(
        self, plan: Plan, agenda: PendingAttempts, store: Store, reporters: Dispatcher
    ) -> None:
        self.plan = plan
        self.agenda = agenda
        self.experiment = agenda.experiment
        self.store = store
        self.spent = agenda.spent
        self.open = {(each.id, number): (each, number) for each, number in agenda.wanted}
        """The planned attempts that have no row yet, in order."""
        self.stop: StopCause | None = None
        self.summary: RunSummary | None = None
        self.evals = {each.id: each for each in self.experiment.evals}
        self.on_result: Callable[[AttemptResult], None] = lambda result: None
        self._reporters = reporters
        self._passed: set[str] = set()
        self._unjudged = False
        self.record = self._first_record()
        self.writer = store.begin(self.record, plan.sources)
        self._reuse()

    def update(self, **fields: Any) -> None:
        self.record = self.record.model_copy(update=fields)
        self.writer.update(self.record)

    async def deliver(self, result: AttemptResult) -> None:
        await write(self.store, self.writer, result)
        self.note(result)

    def note(self, result: AttemptResult) -> None:
        """Takes account of a result that is stored."""
        key = result.eval_id, result.attempt
        self.open.pop(key, None)
        self.spent += (result.spent_usd or 0) - self.experiment.replaced_usd.get(key, 0)
        self._unjudged |= result.stop_reason == "halted"
        if result.outcome == "passed" and self.experiment.settings.early_exit:
            self._passed.add(result.eval_id)
        self.on_result(result)
        self._reporters.eval_complete(result, self.evals[result.eval_id].case.definition.reporters)

    async def rest(self) -> list[tuple[PlannedEval, int]]:
        """The attempts that are still worth making. Early exit settles the other open ones."""
        for each, number in [wanted for (id, _), wanted in self.open.items() if id in self._passed]:
            await self.deliver(self.unmade(each, number, stop_reason="early_exit"))
        return list(self.open.values())

    def unmade(self, each: PlannedEval, number: int, **fields: Any) -> AttemptResult:
        return sanitize(Attempt(self.plan.run_id, self.experiment, each, number).result(**fields))

    async def finish(self) -> RunSummary:
        """Writes the Parquet files, and sums them up."""
        rest = await self.rest()
        self.summary = await in_thread(self._finish, rest)
        return self.summary

    def _finish(self, rest: list[tuple[PlannedEval, int]]) -> RunSummary:
        from evalyard.results.analysis.summary import summarise
        from evalyard.results.store.reader import Results

        stop = self.stop
        if stop is None and self._unjudged:
            stop = StopCause("halted", "Some evals were left out, because their judge cannot work.")
        for each, number in rest:
            self.writer.append(self.unmade(each, number, stop_reason=stop and stop.reason))
        status, message = stop or ("completed", None)
        ended_at = self.record.ended_at or datetime.now(UTC)
        ending = {"status": status, "stop_message": message, "ended_at": ended_at}
        self.record = self.record.model_copy(update=ending)
        self.writer.finish(self.record)
        with Results(self.store) as results:
            return summarise(results, self.plan.run_id, self.experiment.id)

    def _first_record(self) -> RunRecord:
        experiment = self.experiment
        now: dict[str, Any] = {
            "settings": experiment.settings,
            "timeout_override": self.plan.request.timeout,
        }
        if earlier := self.agenda.earlier:
            now |= {"status": "running", "stop_message": None}
            if self.agenda.has_work:
                now |= {"ended_at": None, "findings": None}
            return earlier.model_copy(update=now)
        return RunRecord(
            run_id=self.plan.run_id,
            experiment=experiment.id,
            started_at=datetime.now(UTC),
            git_commit=_git_commit(self.plan.project.root, self.plan.run_id),
            eval_ids=tuple(self.evals),
            filtered=experiment.filtered,
            reused=len(self.agenda.reused),
            **now,
        )

    def _reuse(self) -> None:
        if not self.agenda.reused:
            return
        from evalyard.results.store.reader import Results

        with Results(self.store) as results:
            for run_id, ids in self.agenda.reused_by_run().items():
                for old in results.attempts(run_id, self.experiment.id, ids):
                    if old.purpose == "planned":
                        origin = {
                            "run_id": self.plan.run_id,
                            "cached_from": old.cached_from or run_id,
                        }
                        result = old.model_copy(update=origin)
                        self.writer.append(result)
                        self.note(result)
        self.spent = self.agenda.spent


@cache
def _git_commit(root: Path, run_id: str) -> str | None:
    try:
        git = subprocess.run(["git", "rev-parse", "HEAD"], cwd=root, capture_output=True, text=True)
    except OSError:
        return None
    return git.stdout.strip() if git.returncode == 0 else None
