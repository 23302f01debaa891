"""Makes a new run out of a stored one. It calls no agent, so it has no flow and no Prefect."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from evalyard.authoring.replay import RecordedAgent, Recording
from evalyard.flows.pending import PendingAttempts
from evalyard.flows.recorder import ExperimentRecorder
from evalyard.flows.run import RunContext, open_run
from evalyard.flows.stops import INTERRUPTED, StopCause
from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import UsageError
from evalyard.model.run import RunRecord
from evalyard.model.summary import RunSummary
from evalyard.project.experiments import file_of
from evalyard.project.objects import Selection
from evalyard.project.plan import ExperimentPlan, Plan, Project, Request
from evalyard.project.planning import filter_cases, make_plan
from evalyard.reporters.console import Console
from evalyard.results.analysis.wording import name_some
from evalyard.results.store.reader import Results
from evalyard.results.store.references import locate, runs_of
from evalyard.results.store.run_ids import after_stored_runs
from evalyard.runtime.loop import run_loop
from evalyard.scoring.display import plural
from evalyard.tasks.rescore import NOT_RESCORED, rescore
from evalyard.tasks.tries import Attempt

_PLANNED = "select eval_id, attempt from attempts where experiment = ? and purpose = 'planned'"


def rescore_run(project: Project, reference: str, request: Request, console: Console) -> RunSummary:
    """A run that was itself rescored stands for the one whose agent really ran."""
    with Results(project) as results:
        named = runs_of(results, *locate(results, reference, request.selector))
        origin = named[0].rescored_from or named[0].run_id
        records = [runs_of(results, origin, run.experiment)[0] for run in named]
        plan = after_stored_runs(plan_of_today(project, records))
        cases = [each.case for experiment in plan.experiments for each in experiment.evals]
        ids = {case.id for case in filter_cases(cases, request.filters, request.tags)}
        pending = []
        for record, today in zip(records, plan.experiments, strict=True):
            if gone := sorted(set(record.eval_ids) - {each.id for each in today.evals}):
                console.notice(f"Left out, as they are no longer in {today.id}: {name_some(gone)}.")
            pending.append(
                stored_attempts(results.only(origin), record, today, ids, request.strict)
            )
        if not (pending := [each for each in pending if each.wanted]):
            raise UsageError(f"Run {origin} has no attempt of the evals that are selected today.")
        plan = replace(plan, experiments=tuple(each.experiment for each in pending))
        return run_loop(_rescore_all(plan, pending, console, results, origin))


def plan_of_today(project: Project, records: Sequence[RunRecord]) -> Plan:
    """Only the run's own experiments are imported, and nothing waits for spans."""
    project = replace(project, config=project.config.model_copy(update={"telemetry": None}))
    names = dict.fromkeys(record.settings.matrix or record.experiment for record in records)
    if gone := [name for name in names if file_of(project, name) != name]:
        raise UsageError(
            f"The run's experiments/{gone[0]}.py is gone. Put it back, or name another of the "
            "run's experiments with --experiment."
        )
    ids = tuple(record.experiment for record in records)
    plan = make_plan(project, Request(), Selection(selectors=ids))
    today = {each.id: each for each in plan.experiments}
    for id in set(ids) - today.keys():
        raise UsageError(f"{id} cannot be rescored: it has no evals, or has become a group.")
    return replace(plan, experiments=tuple(today[id] for id in ids))


def stored_attempts(
    results: Results, record: RunRecord, today: ExperimentPlan, ids: set[str], strict: bool | None
) -> PendingAttempts:
    """Today's evals and thresholds, under the settings that the agent had."""
    judging = {
        "strict": record.settings.strict if strict is None else strict,
        "min_pass_rate": today.settings.min_pass_rate,
        "at_least": today.settings.at_least,
        "at_most": today.settings.at_most,
        "confirm": False,
        "race": None,
    }
    silent = RecordedAgent.of(record.settings.agent, Recording(()))
    ids = ids.intersection(record.eval_ids)
    evals = {each.id: replace(each, sandbox=None) for each in today.evals if each.id in ids}
    experiment = ExperimentPlan(
        today.id,
        today.definition.model_copy(update={"agent": silent}),
        record.settings.model_copy(update=judging),
        tuple(evals.values()),
        filtered=record.filtered or len(evals) < len(record.eval_ids),
    )
    stored = results.execute(_PLANNED, [today.id]).fetchall()
    return PendingAttempts(
        experiment, [(evals[id], number) for id, number in stored if id in evals]
    )


async def _rescore_all(
    plan: Plan, pending: Sequence[PendingAttempts], console: Console, results: Results, origin: str
) -> RunSummary:
    async with open_run(plan, pending, console) as run:
        replayed = any(record.replayed for record in results.runs(run_id=origin))
        for recorder in run.recorders:
            recorder.update(rescored_from=origin, replayed=replayed)
        for recorder in run.recorders:
            await _Rescoring(run, recorder).redo_all(results, origin)
        return await run.finish()


class _Rescoring:
    """Rescores one experiment's attempts, and counts what changed."""

    def __init__(self, run: RunContext, recorder: ExperimentRecorder) -> None:
        self._run = run
        self._recorder = recorder
        self._running: set[Attempt] = set()
        self._changes: Counter[str] = Counter()
        self._stop: StopCause | None = None

    async def redo_all(self, results: Results, origin: str) -> None:
        experiment, ids = self._recorder.experiment, list(self._recorder.evals)
        stored = results.each_attempt(origin, experiment.id, ids)

        async def work() -> None:
            while self._stop is None and (old := next(stored, None)):
                if old.purpose == "planned":
                    await self._redo(old)
                await asyncio.sleep(0)  # One that is only copied would never let Ctrl-C in.

        workers = min(experiment.settings.max_concurrency, len(self._recorder.open))
        with self._run.interrupts.calling(self._interrupt):
            await asyncio.gather(*(work() for _ in range(workers)))
        self._run.services.notice(
            f"{experiment.id}, rescored from {origin}: {self._tally()}. "
            "The agent was not called: its cost and time are the recorded ones."
        )
        (old,) = results.runs(experiment.id, origin)
        if old.status == "eliminated" and not self._stop:
            self._stop = StopCause("eliminated", old.stop_message or "")
        await self._recorder.finish(self._stop)

    def _interrupt(self) -> None:
        self._stop = INTERRUPTED
        for attempt in self._running:
            attempt.stop("interrupted")

    async def _redo(self, old: AttemptResult) -> None:
        recorder = self._recorder
        planned = recorder.evals[old.eval_id]
        attempt = Attempt(recorder.plan.run_id, recorder.experiment, planned, old.attempt)
        self._running.add(attempt)
        new = await rescore(old, attempt, self._run.services)
        self._running.remove(attempt)
        if (new.error or "").startswith(NOT_RESCORED):
            self._changes["not rescored"] += 1
        elif new.outcome:
            self._changes["unchanged" if new.outcome == old.outcome else f"now {new.outcome}"] += 1
        await recorder.store(new)

    def _tally(self) -> str:
        counts = sorted(self._changes.items())
        return ", ".join(f"{plural(n, 'attempt')} {what}" for what, n in counts) or "no attempt"
