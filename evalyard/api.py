"""`run` and `arun`: the one way to start a run, for Python, the command and deployments alike."""

import asyncio
import sys
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, redirect_stdout
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Literal, TextIO, TypedDict, Unpack, overload

from evalyard.authoring.definitions import Eval, Experiment
from evalyard.flows.blocks import using_blocks
from evalyard.flows.options import RunOptions
from evalyard.flows.pending import PendingAttempts, only_failed, pending_attempts
from evalyard.flows.run import run_plan
from evalyard.gateway.recordings.keys import placeholder_keys
from evalyard.model.against import Bisection
from evalyard.model.checking import build
from evalyard.model.errors import UsageError
from evalyard.project.loading import open_project
from evalyard.project.objects import Selection
from evalyard.project.plan import Plan, Project, Request
from evalyard.project.planning import check_race, make_plan
from evalyard.reporters.console import Console
from evalyard.reporters.returned import DryRun, RunResult
from evalyard.results.store.run_ids import after_stored_runs
from evalyard.runtime.loop import run_loop

Experiments = str | Experiment | Sequence[str | Experiment] | Mapping[str, Experiment] | None
Evals = str | Eval | Sequence[str | Eval] | Mapping[str, Eval] | None
Folder = str | Path | None

_turn = threading.Lock()
_inside_a_run = ContextVar("inside_a_run", default=False)


class RunFlags(TypedDict, total=False):
    """The keywords of `run` and `arun`: the flags of `evalyard run`, with underscores.

    Args:
        tag: Keeps the evals with this tag, or with one of these.
        tags: The same as `tag`.
        runs: Attempts at each eval.
        max_concurrency: Attempts at once.
        timeout: Seconds for each attempt.
        budget: US dollars that the run may spend.
        early_exit: Stops an eval's other attempts once one has passed.
        strict: Lets a soft assertion below its threshold fail the attempt.
        confirm: Reruns failures, to tell regressions from flakiness.
        against: Fails only on what is worse than on this git ref, stored run or experiment.
        race: Eliminates a group's experiments as they fall behind, on the pass rate or this metric.
        force: Reuses nothing from the cache.
        failed: Runs only what did not pass last time.
        resume: Runs the rest of the latest run, or of the one with this id.
        watch: Stays, and reruns what a saved file affects.
        record: Saves each attempt's model calls.
        replay: Answers model calls from those recordings.
        keep_sandbox: Keeps the sandboxes of attempts that did not pass.
        classify: Has the judge say why each sandbox attempt failed.
        processes: The number of shards.
        work_pool: The Prefect work pool that runs the shards.
        junit: A file to write JUnit XML to.
        quiet: Prints only failures and the summary.
        json: Prints the summary as JSON, and all else on standard error.
    """

    tag: str | Sequence[str] | None
    tags: Sequence[str]
    runs: int | None
    max_concurrency: int | None
    timeout: float | None
    budget: float | None
    early_exit: bool | None
    strict: bool | None
    confirm: bool | None
    against: str | None
    race: bool | str | None
    force: bool
    failed: bool
    resume: bool | str | None
    watch: bool
    record: bool
    replay: bool
    keep_sandbox: bool
    classify: bool
    processes: int | None
    work_pool: str | None
    junit: str | Path | None
    quiet: bool
    json: bool


@overload
def run(
    experiments: Experiments = None,
    evals: Evals = None,
    *,
    project: Folder = None,
    dry: Literal[True],
    **options: Unpack[RunFlags],
) -> DryRun: ...
@overload
def run(
    experiments: Experiments = None,
    evals: Evals = None,
    *,
    project: Folder = None,
    dry: Literal[False] = False,
    **options: Unpack[RunFlags],
) -> RunResult: ...
def run(
    experiments: Experiments = None,
    evals: Evals = None,
    *,
    project: Folder = None,
    dry: bool = False,
    **options: Unpack[RunFlags],
) -> RunResult | DryRun:
    """Runs experiments as `evalyard run` does, and returns the summary.

    Args:
        experiments: An experiment's id, a group, or what `define_experiment` returns. Give a list
            for several, or a dict to choose the ids of objects. Default: all of the project's.
        evals: An eval's id or its beginning, or what `define_eval` returns, also in a list or a
            dict. Default: all of each experiment's.
        project: The project's root. Default: the nearest one upward or, for objects that have
            none, the working folder.
        dry: Says what would run and why, and runs nothing.
        **options: The command's other flags, such as `runs=3`, `tag="smoke"` or
            `max_concurrency=4`. `RunFlags` lists them.

    Returns:
        The summary, with `exit_code` and `table()`. With `dry=True`, what would run and why.

    Raises:
        UsageError: For a bad argument or project, where the command exits with 2.
        StoreError: When results cannot be read or written.

    Example:
        summary = evalyard.run("baseline", "orders", runs=3)
        assert summary.exit_code == 0
    """
    return run_loop(_arun(experiments, evals, project, {**options, "dry": dry}))


@overload
async def arun(
    experiments: Experiments = None,
    evals: Evals = None,
    *,
    project: Folder = None,
    dry: Literal[True],
    **options: Unpack[RunFlags],
) -> DryRun: ...
@overload
async def arun(
    experiments: Experiments = None,
    evals: Evals = None,
    *,
    project: Folder = None,
    dry: Literal[False] = False,
    **options: Unpack[RunFlags],
) -> RunResult: ...
async def arun(
    experiments: Experiments = None,
    evals: Evals = None,
    *,
    project: Folder = None,
    dry: bool = False,
    **options: Unpack[RunFlags],
) -> RunResult | DryRun:
    """Like `run`, on the caller's event loop. Cancelling it interrupts the run and saves it.

    Args:
        experiments: Ids, groups or objects, as for `run`.
        evals: Ids, their beginnings or objects, as for `run`.
        project: The project's root.
        dry: Says what would run and why, and runs nothing.
        **options: The command's other flags. `RunFlags` lists them.
    """
    return await _arun(experiments, evals, project, {**options, "dry": dry})


async def _arun(
    experiments: Experiments, evals: Evals, project: Folder, options: Mapping[str, object]
) -> RunResult | DryRun:
    selection = Selection.of(experiments, evals)
    asked = RunOptions.checked(selection, options)
    out = sys.stdout
    async with _one_run_at_a_time():
        with (
            redirect_stdout(sys.stderr if asked.as_json else out),
            placeholder_keys() if asked.replay else nullcontext(),
            open_project(project, or_here=selection.has_objects) as loaded,
        ):
            if asked.race and (asked.watch or asked.failed):
                raise UsageError("--race does not go with --watch or --failed.")
            if asked.watch and not asked.dry:
                return await _watch(loaded, selection, asked, out)
            plan, pending = _plan(loaded, selection, asked)
            if plan.request.race:
                check_race(plan)
            if not asked.dry:
                return await _run(plan, pending, asked, out)
            dry = DryRun(experiments=tuple(each.describe() for each in pending))
            print(dry.model_dump_json() if asked.as_json else dry, file=out, flush=True)
            return dry


def bisect(
    experiment: str,
    eval: str,
    *,
    good: str,
    bad: str = "HEAD",
    budget: float | None = None,
    timeout: float | None = None,
    quiet: bool = False,
    project: Folder = None,
) -> Bisection:
    """Finds the commit that broke an eval, as `evalyard bisect` does.

    Args:
        experiment: The experiment's id.
        eval: The eval's id.
        good: A git ref at which the eval worked.
        bad: A later one at which it does worse.
        budget: US dollars that the search may spend. Default: the experiment's `budget`.
        timeout: Seconds per attempt.
        quiet: Show no progress.
        project: The project's root. Default: the nearest one upward.

    Returns:
        The `commit`, its `probability` and the number of `attempts`. When it cannot tell,
        `commit` is `None` and `reason` says why.
    """
    fields = {"selector": experiment, "filters": [eval], "budget": budget, "timeout": timeout}
    request = build(Request, "evalyard bisect", fields)

    async def search() -> Bisection:
        async with _one_run_at_a_time():
            with open_project(project) as loaded:
                plan = after_stored_runs(_of_one_eval(make_plan(loaded, request), eval))
                from evalyard.flows import bisecting

                return await bisecting.bisect(plan, good, bad, Console(quiet, sys.stdout))

    return run_loop(search())


def _of_one_eval(plan: Plan, eval: str) -> Plan:
    """Without reporters, which would put the search in place of the last run's report."""
    first = plan.experiments[0]
    if len(plan.experiments) > 1:
        raise UsageError(f"bisect takes one experiment, such as {first.id}, and not a group.")
    if len(first.evals) > 1 and not (first := first.only({eval})).evals:
        example = plan.experiments[0].evals[0].id
        raise UsageError(f"Several evals start with {eval!r}. Name one, such as {example}.")
    config = plan.project.config.model_copy(update={"reporters": ()})
    return replace(plan, experiments=(first,), project=replace(plan.project, config=config))


def _plan(
    project: Project, selection: Selection, asked: RunOptions
) -> tuple[Plan, list[PendingAttempts]]:
    if asked.resume:
        from evalyard.flows.resume import resume

        return resume(project, asked.request, "latest" if asked.resume is True else asked.resume)
    plan = after_stored_runs(make_plan(project, asked.request, selection))
    if asked.failed:
        plan = only_failed(plan)
    return plan, pending_attempts(plan, force=asked.force)


async def _run(
    plan: Plan, pending: Sequence[PendingAttempts], asked: RunOptions, out: TextIO
) -> RunResult:
    if asked.junit:
        from evalyard.reporters import JUnit

        plan = plan.with_reporter(JUnit(asked.junit))
    if pending:
        summary = await run_plan(plan, pending, Console(asked.quiet, sys.stdout))
        result = RunResult.of(summary, plan.project.store)
    else:
        print("No eval's newest verdict is a failure: nothing to run.")
        result = RunResult(run_id=plan.run_id, exit_code=0, experiments=())
    if asked.as_json:
        print(result.model_dump_json(), file=out, flush=True)
    return result


async def _watch(
    project: Project, selection: Selection, asked: RunOptions, out: TextIO
) -> RunResult:
    """Runs what each save affects. It ends only at an interrupt."""
    from evalyard.flows.watch import Watcher

    async with Watcher(project, asked.request, selection) as watcher:
        while True:
            plan = after_stored_runs(await watcher.next_plan())
            try:
                result = await _run(plan, pending_attempts(plan, force=asked.force), asked, out)
            except UsageError as error:
                watcher.complain(error)
                continue
            if result.exit_code == 130:
                return result
            watcher.settle(plan)


@asynccontextmanager
async def _one_run_at_a_time() -> AsyncIterator[None]:
    """A project's modules and variables belong to the whole process, so runs take turns."""
    if _inside_a_run.get():
        raise UsageError(
            "evalyard.run() was called from inside a run. If a file of the project calls it, "
            'put the call under `if __name__ == "__main__":`.'
        )
    while not _turn.acquire(blocking=False):
        await asyncio.sleep(0.05)
    token = _inside_a_run.set(True)
    try:
        with using_blocks():
            yield
    finally:
        _inside_a_run.reset(token)
        _turn.release()
