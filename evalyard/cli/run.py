"""`evalyard run`."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from evalyard.cli.options import JsonOption, ProjectOption, reserve_stdout
from evalyard.model.errors import UsageError
from evalyard.runtime.terminal import printable

if TYPE_CHECKING:
    from evalyard.flows.pending import PendingAttempts
    from evalyard.project.plan import Plan, Request


def command(
    selector: str | None = None,
    /,
    *filters: str,
    runs: int | None = None,
    max_concurrency: int | None = None,
    timeout: float | None = None,
    budget: float | None = None,
    early_exit: Annotated[bool | None, Parameter(negative="--no-early-exit")] = None,
    tag: list[str] | None = None,
    strict: bool | None = None,
    force: bool = False,
    failed: bool = False,
    resume: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    dry: bool = False,
    confirm: bool | None = None,
    watch: bool = False,
    processes: int | None = None,
    work_pool: str | None = None,
    keep_sandbox: bool = False,
    classify: bool = False,
    junit: Path | None = None,
    quiet: bool = False,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Run all experiments, a group, or one.

    Parameters
    ----------
    selector
        An experiment's id, or a folder of experiments.
    filters
        Eval ids, or their beginnings.
    runs
        Attempts per eval.
    max_concurrency
        Attempts at once, per experiment.
    timeout
        Seconds per attempt.
    budget
        US dollars that each experiment may spend.
    early_exit
        Stop an eval's other attempts once one passes.
    tag
        Keep the evals that have this tag.
    strict
        Fail on a soft assertion that is below its threshold.
    force
        Reuse no earlier pass.
    failed
        Run the evals whose newest verdict is not a pass.
    resume
        Run the rest of a run: the latest, or the one that is named.
    dry
        Say what would run, and why.
    confirm
        Rerun what did worse than its history, to tell a regression from flakiness.
    watch
        Stay, and rerun what a saved file affects.
    processes
        Shards to spread the evals over. Default: more than one only when the CPU is the limit.
    work_pool
        Run the shards as flow runs on this Prefect work pool.
    keep_sandbox
        Keep the sandboxes of attempts that did not pass.
    classify
        Have the judge model label each failed sandbox attempt.
    junit
        Write a JUnit file here.
    quiet
        Show no progress.
    """
    given = locals() | {"tags": tag or ()}
    from evalyard.model.checking import build
    from evalyard.project.plan import Request

    request = build(Request, "evalyard run", {name: given[name] for name in Request.model_fields})
    if resume is not None and (len(resume) > 1 or failed or watch or force or selector):
        raise UsageError(
            "--resume takes one run at most, and no selector, --failed, --force or --watch."
        )
    if watch and failed:
        raise UsageError("--watch reruns what a save affects, so it does not go with --failed.")
    out = reserve_stdout() if as_json else sys.stdout

    def carry_out(plan: "Plan", agendas: "Sequence[PendingAttempts]") -> int:
        from evalyard.flows import start
        from evalyard.reporters.console import Console

        if junit:
            from evalyard.reporters import JUnit

            plan = plan.with_reporter(JUnit(junit.absolute()))
        summary = start.carry_out(plan, agendas, Console(quiet, sys.stdout))
        if as_json:
            print(summary.model_dump_json(), file=out, flush=True)
        return summary.exit_code

    if watch and not dry:
        from evalyard.flows.watch import watch_project

        return watch_project(project, request, carry_out, force=force)
    plan, agendas = _plan(project, request, resume, failed=failed, force=force)
    if dry or not agendas:
        print(
            json.dumps(_dry_json(agendas)) if as_json else _dry_text(agendas), file=out, flush=True
        )
        return 0
    return carry_out(plan, agendas)


def _plan(
    folder: Path | None, request: "Request", resumed: list[str] | None, *, failed: bool, force: bool
) -> "tuple[Plan, list[PendingAttempts]]":
    from evalyard.flows.pending import only_failed, pending_attempts
    from evalyard.project.loading import load_project
    from evalyard.project.planning import make_plan

    project = load_project(folder)
    if resumed is not None:
        from evalyard.flows.resume import resume

        return resume(project, request, resumed[0] if resumed else "latest")
    plan = make_plan(project, request)
    plan = only_failed(plan) if failed else plan
    return plan, pending_attempts(plan, force=force)


def _dry_json(agendas: "Sequence[PendingAttempts]") -> dict[str, list[dict[str, object]]]:
    experiments: list[dict[str, object]] = []
    for agenda in agendas:
        running = {each.id for each, _ in agenda.wanted}
        evals = [
            {"eval_id": id, "action": "run" if id in running else "reuse", "reason": reason}
            for id, reason in agenda.reasons.items()
        ]
        attempts = len(agenda.wanted)
        experiments.append(
            {"experiment": agenda.experiment.id, "attempts": attempts, "evals": evals}
        )
    return {"experiments": experiments}


def _dry_text(agendas: "Sequence[PendingAttempts]") -> str:
    from evalyard.results.analysis.wording import counted

    lines = []
    for agenda in agendas:
        running = {each.id for each, _ in agenda.wanted}
        lines.append(f"{agenda.experiment.id}: {counted(len(agenda.wanted), 'attempt')} to make")
        for id, reason in agenda.reasons.items():
            lines.append(f"  {'run  ' if id in running else 'reuse'}  {id}  ({reason})")
    return printable("\n".join(lines)) or "No eval's newest verdict is a failure: nothing to run."
