"""`run --against`: finds the base, runs it beside the experiment, and records what got worse."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from evalyard.flows.commits.repository import Repository
from evalyard.flows.commits.side import CommitSide
from evalyard.flows.reruns import FollowUp, Reruns, Side
from evalyard.flows.scheduler import Scheduler
from evalyard.flows.stops import INTERRUPTED
from evalyard.flows.strategies.against import BASE, Against
from evalyard.flows.strategies.protocol import Arm, Evidence, follow
from evalyard.model.against import BaseComparison, BaseObstacle, BaseVerdict, EvalFinding
from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import UsageError
from evalyard.model.run import Findings, RunRecord
from evalyard.project.plan import ExperimentPlan, Plan
from evalyard.project.planning import base_experiment, plan_base
from evalyard.results.analysis import accepted_file
from evalyard.results.analysis.base import Standing, base_scores, earlier_attempts, read_standing
from evalyard.results.analysis.statistics import Score
from evalyard.results.analysis.wording import counted, name_some
from evalyard.results.store.reader import Results
from evalyard.results.store.references import runs_of
from evalyard.runtime.git import checkout_of, commit_of
from evalyard.runtime.threads import in_thread


@dataclass(frozen=True)
class _Base:
    """What one experiment is held against. A stored run may have a commit as well."""

    name: str
    experiment: ExperimentPlan | None = None
    commit: str | None = None
    run: RunRecord | None = None


@contextmanager
def open_base(plan: Plan, name: str) -> Iterator[FollowUp]:
    """Finds the base before any attempt is paid for, and removes its checkouts at the end."""
    with ExitStack() as stack:
        repository = None
        with suppress(UsageError):
            repository = stack.enter_context(closing(Repository(plan.project.root)))
        bases = _find(plan, name, repository)
        yield lambda reruns: _Check(reruns, bases[reruns.recorder.experiment.id], repository).run()


def _find(plan: Plan, name: str, repository: Repository | None) -> dict[str, _Base]:
    """By experiment."""
    known = repository.knows(name) if repository else None
    if other := base_experiment(plan.project, name):
        if known:
            raise UsageError(
                f"--against {name} is both an experiment and a git ref. "
                f"Write experiments/{other}.py, or the commit, {known[:8]}."
            )
        cases = {each.id: [one.case for one in each.evals] for each in plan.experiments}
        return {
            id: _Base(other, replace(plan_base(plan.project, plan.request, other, own), id=id))
            for id, own in cases.items()
        }
    with Results(plan.project) as results:
        ids = [id for id in results.run_ids() if id != plan.run_id]
        if not known and (name in ("latest", "previous") or any(i.startswith(name) for i in ids)):
            resumed = results.resolve(name) == plan.run_id
            runs = runs_of(results, results.resolve("previous" if resumed else name), None)
            return {each.id: _stored(name, each, runs, repository) for each in plan.experiments}
    try:
        commit = (repository or Repository(plan.project.root)).resolve(name)
    except UsageError as error:
        raise UsageError(f"--against: no experiment or run is called {name!r}. {error}") from None
    if not all(each.in_files for each in plan.experiments):
        raise UsageError(
            "A checkout cannot be given objects. Put the evals and experiments in the project's "
            "files, or run against a stored run or another experiment."
        )
    return dict.fromkeys((each.id for each in plan.experiments), _Base(name, commit=commit))


def _stored(
    name: str, experiment: ExperimentPlan, runs: Sequence[RunRecord], repository: Repository | None
) -> _Base:
    fitting = [run for run in runs if run.experiment == experiment.id or len(runs) == 1]
    if not fitting or fitting[0].bisection:
        raise UsageError(f"--against: run {runs[0].run_id} has no results of {experiment.id}.")
    (run,) = fitting
    same = run.experiment == experiment.id and experiment.in_files
    if repository and same and run.git_commit and run.git_dirty is False:
        now = checkout_of(repository.top)
        if now.git_dirty or now.git_commit != run.git_commit:
            return _Base(name, commit=commit_of(repository.top, run.git_commit), run=run)
    return _Base(name, run=run)


class _Check:
    """One experiment's comparison with its base, from the first rerun to the verdict."""

    def __init__(self, reruns: Reruns, base: _Base, repository: Repository | None) -> None:
        self._reruns = reruns
        self._base = base
        self._repository = repository
        self._base_attempts = 0
        self._checkout = None
        self._side: Side | None = None
        if repository and base.commit:
            self._checkout = CommitSide(reruns, repository, base.commit, "base")
            self._side = self._checkout.attempt
        elif base.experiment:
            self._side = _other_experiment(reruns, base.experiment)

    async def run(self) -> None:
        try:
            await self._run()
        finally:
            if self._checkout:
                await self._checkout.close()

    async def _run(self) -> None:
        recorder, base = self._reruns.recorder, self._base
        store, record = recorder.result_store, recorder.record
        standing, stored = await in_thread(self._read)
        if standing.failed:
            failures = counted(len(standing.failed), "failure")
            self._reruns.services.notice(f"Checking {failures} against {base.name}.")
        strategy = Against(
            standing.failed, standing.passed, errored=standing.errored, stored=stored
        )
        if self._side and not base.run:
            sample = dict.fromkeys(standing.scored, record.settings.runs)
            for name, evidence in (sample and await self._make(BASE, sample)) or ():
                strategy.record(Arm(BASE, name), evidence)
        # Now, since the base's later attempts are of the evals that failed, and no fair sample.
        scores = await in_thread(base_scores, store, record, base.run, standing.scored)
        if self._side:
            await follow(strategy, self._make)
        obstacle, detail = self._obstacle(strategy)
        findings, dropped = strategy.findings(), strategy.suite_dropped()
        unusable = bool(obstacle or (base.run and (self._same_code or not self._side)))
        # An earlier acceptance stands, unless the base shows that the eval had been mended.
        broken = {one.eval_id for one in findings if one.kind == "regressed" and not unusable}
        known = [name for name in standing.accepted_before if name not in broken]
        findings = [one for one in findings if one.eval_id not in known]
        standing = standing._replace(accepted=(*standing.accepted, *known))
        if unusable:
            findings = await self._without_base(findings, standing, stored)
        if base.run:  # What was asked for is in the store.
            obstacle, detail = None, ""
        exposure = self._checkout.exposure if self._checkout and not unusable else None
        comparison = BaseComparison(
            base=base.name,
            kind="run" if base.run else "commit" if base.commit else "experiment",
            commit=base.commit,
            run_id=base.run.run_id if base.run else None,
            verdict="inconclusive",
            obstacle=obstacle,
            detail=detail,
            shared=(*exposure.outside, *exposure.installed) if exposure else (),
            stored_only=unusable and bool(base.run or stored),
            evals=tuple(findings),
            suite_dropped=dropped,
            scores=scores,
            base_attempts=self._base_attempts,
        )
        comparison = comparison.model_copy(update={"verdict": self._verdict(comparison, standing)})
        recorder.update(base=comparison, findings=_findings(comparison, standing))

    def _verdict(self, found: BaseComparison, standing: Standing) -> BaseVerdict:
        kinds = {one.kind for one in found.evals}
        scores = {one.verdict for one in found.scores.values() if one.gates}
        if found.suite_dropped or "regressed" in kinds or "worse" in scores:
            return "worse"
        if "undecided" in kinds or standing.unjudged or self._reruns.scheduler.stop:
            return "inconclusive"
        if standing.scored and (found.obstacle or not scores):
            return "inconclusive"
        if found.kind == "commit" and found.base_attempts and self._same_code:
            return "same code"
        return "no regression"

    def _read(self) -> tuple[Standing, dict[str, Score]]:
        recorder, base = self._reruns.recorder, self._base
        id = recorder.experiment.id
        is_own = base.run.experiment == id if base.run else base.commit is not None
        with Results(recorder.result_store, experiment=id if is_own else None) as results:
            root = recorder.plan.project.root
            standing = read_standing(results, recorder.record, root, self._accepted_on_base(root))
            settings = base.experiment.settings if base.experiment else None
            source = base.run or base.commit or settings
            assert source is not None
            return standing, earlier_attempts(results, recorder.record, source, standing.failed)

    def _accepted_on_base(self, root: Path) -> dict[str, accepted_file.AcceptedEval]:
        if self._repository is None or self._base.commit is None:
            return {}
        text = self._repository.text_of(root / accepted_file.FILE, self._base.commit)
        with suppress(UsageError):  # This change may be the one that mends the file.
            return accepted_file.parse(text or "").suite(self._reruns.recorder.experiment.id).evals
        return {}

    async def _make(
        self, side: str, counts: Mapping[str, int]
    ) -> list[tuple[str, Evidence]] | None:
        if side != BASE:
            return await self._reruns.make(self._reruns.head, counts)
        assert self._side is not None
        found = await self._reruns.make(self._side, counts)
        if found is None or (self._checkout and self._checkout.problem):
            return None
        self._base_attempts += sum(counts.values())
        return found

    async def _without_base(
        self, findings: Sequence[EvalFinding], standing: Standing, stored: Mapping[str, Score]
    ) -> list[EvalFinding]:
        """What the base failed shows nothing, so only passes here and `stored` ones count."""
        rest = {one.eval_id: Score(*one.head) for one in findings if one.kind != "regressed"}
        strategy = Against(rest, standing.passed, stored=stored, frozen=True)
        await follow(strategy, self._make)
        again = {one.eval_id: one for one in strategy.findings()}
        return [again.get(one.eval_id, one) for one in findings]

    @property
    def _same_code(self) -> bool:
        return self._checkout is not None and not self._checkout.exposure.differs

    def _obstacle(self, strategy: Against) -> tuple[BaseObstacle | None, str]:
        if self._checkout and self._checkout.problem:
            return "unloadable", self._checkout.problem
        if self._checkout:
            exposure = self._checkout.exposure
            if exposure.leaked:
                return "leaked", name_some(exposure.leaked)
            if exposure.outside and not exposure.differs:
                return "same_service", name_some(exposure.outside)
            if exposure.installed and not exposure.differs:
                return "same_install", name_some(exposure.installed)
        return (None if strategy.base_works else "passes_nothing"), ""


def _other_experiment(reruns: Reruns, experiment: ExperimentPlan) -> Side:
    """It runs in this process, and spends the same budget."""
    scheduler = Scheduler(
        experiment,
        reruns.services,
        reruns.events,
        reruns.recorder,
        concurrency=experiment.settings.max_concurrency,
        budget=reruns.scheduler.budget,
    )
    evals = {each.id: each for each in experiment.evals}

    async def attempt(wanted: Sequence[tuple[str, int]]) -> list[AttemptResult]:
        with reruns.interrupts.calling(partial(scheduler.halt, INTERRUPTED)):
            results = await scheduler.run([(evals[id], number) for id, number in wanted], "base")
        if scheduler.stop:
            reruns.scheduler.halt(scheduler.stop)
        return results

    return attempt


def _findings(comparison: BaseComparison, standing: Standing) -> Findings:
    """The comparison in the terms that verdicts and exit codes are drawn from."""

    def named(*kinds: str) -> tuple[str, ...]:
        return tuple(one.eval_id for one in comparison.evals if one.kind in kinds)

    return Findings(
        regressed=named("regressed"),
        excused=(*named("flaky", "failing_on_both"), *standing.accepted),
        accepted=standing.accepted,
        undecided=named("undecided"),
        suite_dropped=comparison.suite_dropped,
        new_failures=standing.new_failures,
    )
