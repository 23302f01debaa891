"""`run --watch`: stays warm, and reruns what a saved file affects."""

import asyncio
import linecache
import signal
import sys
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from pathlib import Path
from typing import Self

import watchfiles

from evalyard.flows.connection import use_server
from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import UsageError
from evalyard.project.dependencies import Dependencies
from evalyard.project.digests import changed_input
from evalyard.project.environment import ENV_FILE
from evalyard.project.loading import CONFIG_FILE, load_project
from evalyard.project.objects import Selection
from evalyard.project.plan import ExperimentPlan, Plan, Project, Request
from evalyard.project.planning import make_plan
from evalyard.runtime import signals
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


class Watcher:
    """Waits for saves, and says what each one calls for."""

    def __init__(self, project: Project, request: Request, selection: Selection) -> None:
        self._project = project
        self._request = request
        self._selection = selection
        self._seen = _Seen()
        self._stack = AsyncExitStack()
        self._has_news = False
        self._interrupted = asyncio.Event()

    async def __aenter__(self) -> Self:
        saves = watchfiles.awatch(
            self._project.root,
            watch_filter=self._matters,
            stop_event=self._interrupted,
            step=10,
            rust_timeout=200,
            yield_on_timeout=True,
        )
        async with AsyncExitStack() as stack:
            self._saves = await stack.enter_async_context(aclosing(saves))
            await anext(self._saves)  # From its first step on, it misses no save.
            self._first: Plan | None = make_plan(self._project, self._request, self._selection)
            stack.enter_context(use_server(by_run=True))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    async def next_plan(self) -> Plan:
        """Everything the first time, and after that the evals which a save has affected."""
        while True:
            try:
                plan, self._first = self._first or await self._plan_after_a_save(), None
                if affected := self._seen.affected(plan):
                    return replace(plan, experiments=affected).with_reporter(self._seen)
                self._say_watching()
            except UsageError as error:
                self.complain(error)

    def settle(self, plan: Plan) -> None:
        """Takes note that this plan has run."""
        self._seen.settle(plan)
        self._has_news = True
        self._say_watching()

    def complain(self, error: UsageError) -> None:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        self._has_news = True

    async def _plan_after_a_save(self) -> Plan:
        changes = await self._next_save()
        if any(path == str(self._project.root / ENV_FILE) for _, path in changes):
            self._seen = _Seen()
        linecache.checkcache()
        project = replace(load_project(self._project.root), preloaded=self._project.preloaded)
        return make_plan(project, self._request, self._selection)

    async def _next_save(self) -> set[tuple[watchfiles.Change, str]]:
        """Ctrl-C is raised here, since inside `watchfiles` it would become an exception group."""
        with signals.handling([signal.SIGINT], lambda number, frame: self._interrupted.set()):
            async for changes in self._saves:
                if changes and not self._interrupted.is_set():
                    return changes
        raise KeyboardInterrupt

    def _say_watching(self) -> None:
        if self._has_news:
            print("\nWatching for changes. Ctrl-C ends it.", flush=True)
            self._has_news = False

    def _matters(self, change: watchfiles.Change, path: str) -> bool:
        if path == str(self._project.root / ENV_FILE):
            return True
        return is_project_file(path) and not Path(path).is_relative_to(self._project.store)
