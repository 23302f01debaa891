"""`run --watch`: stays warm, and reruns what a saved file affects."""

import linecache
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import watchfiles

from evalyard.flows.connection import use_server
from evalyard.flows.pending import PendingAttempts, pending_attempts
from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import UsageError
from evalyard.project.dependencies import Dependencies
from evalyard.project.digests import changed_input
from evalyard.project.environment import ENV_FILE
from evalyard.project.loading import CONFIG_FILE, load_project
from evalyard.project.plan import ExperimentPlan, Plan, Project, Request
from evalyard.project.planning import make_plan
from evalyard.runtime.root import is_project_file
from evalyard.runtime.terminal import printable


class _Seen:
    """A reporter that remembers what each eval last ran with."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, str], tuple[str, dict[str, str]]] = {}
        self._config = ""

    def on_eval_complete(self, result: AttemptResult) -> None:
        key = result.experiment, result.eval_id
        earlier = self._last[key][1] if key in self._last else {}
        self._last[key] = result.fingerprint, earlier | result.inputs

    def affected(self, plan: Plan) -> tuple[ExperimentPlan, ...]:
        config = Dependencies().digest(str(plan.project.root / CONFIG_FILE))
        if config != self._config:
            self._config = config
            self._last.clear()
        return tuple(each for each in map(self._affected_in, plan.experiments) if each.evals)

    def _affected_in(self, experiment: ExperimentPlan) -> ExperimentPlan:
        ids = set()
        for each in experiment.evals:
            fingerprint, inputs = self._last.get((experiment.id, each.id), ("", {}))
            if fingerprint != each.fingerprint or changed_input(inputs, doubtful=False):
                ids.add(each.id)
                self._last.pop((experiment.id, each.id), None)
        return experiment.only(ids)

    def settle(self, plan: Plan) -> None:
        """What a budget or a halt left out waits for an edit too, not for the run's own files."""
        for experiment in plan.experiments:
            for each in experiment.evals:
                self._last.setdefault((experiment.id, each.id), (each.fingerprint, {}))


def watch_project(
    folder: Path | None,
    request: Request,
    carry_out: Callable[[Plan, Sequence[PendingAttempts]], int],
    *,
    force: bool,
) -> int:
    """Ends only at an interrupt."""
    project, seen = load_project(folder), _Seen()
    saves = _saves(project)
    next(saves)
    plan: Plan | None = make_plan(project, request)
    broken = False
    with use_server(by_run=True):
        while True:
            try:
                plan = plan or make_plan(load_project(project.root), request)
                if affected := seen.affected(plan):
                    plan = replace(plan, experiments=affected).with_reporter(seen)
                    if carry_out(plan, pending_attempts(plan, force=force)) == 130:
                        return 130
                    seen.settle(plan)
                if affected or broken:
                    print("\nWatching for changes. Ctrl-C ends it.", flush=True)
                broken = False
            except UsageError as error:
                broken = True
                print(f"error: {printable(str(error))}", file=sys.stderr)
            while not (changes := next(saves)):
                pass
            if any(path == str(project.root / ENV_FILE) for _, path in changes):
                seen = _Seen()
            linecache.checkcache()
            plan = None


def _saves(project: Project) -> Iterator[set[tuple[watchfiles.Change, str]]]:
    """Gives what changed, or nothing after a moment. From its first step on it misses no save."""
    return watchfiles.watch(
        project.root,
        watch_filter=lambda change, path: (
            (is_project_file(path) and not Path(path).is_relative_to(project.store))
            or path == str(project.root / ENV_FILE)
        ),
        step=10,
        rust_timeout=200,
        yield_on_timeout=True,
    )
