"""Takes up a run that stopped, under its own id and with its own settings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from evalyard.flows.pending import PendingAttempts
from evalyard.model.errors import UsageError
from evalyard.model.run import RunRecord
from evalyard.model.scores import PASS_RATE
from evalyard.project.digests import changed_input
from evalyard.project.objects import Selection
from evalyard.project.plan import ExperimentPlan, Plan, Project, Request
from evalyard.project.planning import make_plan
from evalyard.results.store.reader import Results
from evalyard.results.store.writer import Store

_MUST_STAY = ("runs", "early_exit", "strict")
_MAY_CHANGE = ("max_concurrency", "budget", "confirm", "against")
_ATTEMPTS = """
    select eval_id, attempt, purpose, outcome, error_kind, fingerprint, inputs,
        spent_usd
    from attempts where experiment = ?
"""


def resume(
    project: Project, request: Request, reference: str
) -> tuple[Plan, list[PendingAttempts]]:
    if request.filters or request.tags or any(getattr(request, n) is not None for n in _MUST_STAY):
        raise UsageError(
            "--resume keeps the run's evals, --runs, --early-exit and --strict. Leave those out."
        )
    with Results(project) as results:
        run_id = results.resolve(reference)
        records = results.runs(run_id=run_id)
        if any(record.rescored_from for record in records):
            raise UsageError(f"Run {run_id} was made by `rescore`, so it has no attempts to make.")
        if any(record.bisection for record in records):
            raise UsageError(f"Run {run_id} was made by `bisect`. Start that again instead.")
        if any(record.replayed != request.replay for record in records):
            was, mend = ("was not", "without") if request.replay else ("was", "with")
            raise UsageError(f"Run {run_id} {was} a replay. Resume it {mend} --replay.")
        raced = records[0].settings.race
        if request.race and (not raced or request.race not in (PASS_RATE, raced)):
            raise UsageError(f"Run {run_id} was no race on {request.race}. Leave --race out.")
        alike = defaultdict(list)  # Planned together, as loading the evals takes time.
        for record in records:
            alike[_request_of(record, request)].append(record.experiment)
        plans = [
            make_plan(project, asked, Selection(selectors=tuple(ids)))
            for asked, ids in alike.items()
        ]
        today = {each.id: each for plan in plans for each in plan.experiments}
        pending = []
        for record in records:
            if record.experiment not in today:
                raise UsageError(_refusal(record, "it has no evals, or has become a group"))
            own = results.of(record.experiment).only(run_id)
            pending.append(_rest(own, record, today[record.experiment]))
    sources = {file: text for plan in plans for file, text in plan.sources.items()}
    experiments = tuple(each.experiment for each in pending)
    return replace(plans[0], run_id=run_id, experiments=experiments, sources=sources), pending


def refuse_if_taken(store: Store, earlier: Sequence[RunRecord]) -> None:
    """Another process may be at any of the run's experiments, or have been since they were read."""
    run_id = earlier[0].run_id
    with Results(store) as results:
        now = results.runs(run_id=run_id)
    if any(record.status == "running" for record in now):
        raise UsageError(
            f"Run {run_id} is still going. "
            "Wait for it to end, or interrupt it, before you resume it."
        )
    if list(map(_progress, now)) != list(map(_progress, earlier)):
        raise UsageError(f"Another process has just worked on run {run_id}. Resume it again.")


def _progress(record: RunRecord) -> object:
    return record.status, record.ended_at, record.flow_run_id


def _request_of(record: RunRecord, request: Request) -> Request:
    stored = record.settings.model_dump(include={*_MUST_STAY, *_MAY_CHANGE})
    if record.base:  # `latest` or a branch may mean something else by now.
        stored["against"] = record.base.run_id or record.base.commit or record.base.base
    if record.timeout_override is not None:
        stored["timeout"] = record.timeout_override
    return Request.model_validate(
        stored | request.model_dump(exclude_none=True) | {"race": record.settings.race}
    )


def _rest(results: Results, record: RunRecord, experiment: ExperimentPlan) -> PendingAttempts:
    experiment = experiment.only(set(record.eval_ids))
    evals = {each.id: each for each in experiment.evals}
    for missing in set(record.eval_ids) - set(evals):
        raise UsageError(_refusal(record, f"the eval {missing} is gone"))
    done, passed, spent, used = set(), set(), 0.0, 0
    replaced = {}
    for row in results.rows(_ATTEMPTS, [record.experiment]):
        id = row["eval_id"]
        spent, used = spent + row.get("spent_usd", 0), max(used, row["attempt"] + 1)
        if row["purpose"] == "base":
            continue
        if "outcome" in row and row.get("error_kind") != "infra":
            changed = changed_input(row.get("inputs", {}), doubtful=False)
            if changed or row["fingerprint"] != evals[id].fingerprint:
                raise UsageError(_refusal(record, f"{id} has changed since it ran"))
            done.add((id, row["attempt"]))
        elif row.get("spent_usd"):
            replaced[id, row["attempt"]] = row["spent_usd"]
        if row.get("outcome") == "passed" and record.settings.early_exit:
            passed.add(id)
    wanted = [
        (each, number)
        for number in range(record.settings.runs)
        for each in experiment.evals
        if (each.id, number) not in done and each.id not in passed
    ]
    if record.status == "eliminated":
        wanted = []
    reasons = dict.fromkeys(evals, "it is finished") | {e.id: "it is unfinished" for e, _ in wanted}
    experiment = replace(experiment, replaced_usd=replaced)
    return PendingAttempts(
        experiment, wanted, reasons=reasons, earlier=record, spent=spent, numbers_used=used
    )


def _refusal(record: RunRecord, cause: str) -> str:
    return (
        f"Run {record.run_id} of {record.experiment} cannot be resumed: {cause}. "
        "Undo the change, or start a new run."
    )
