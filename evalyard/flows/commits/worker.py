"""The process that loads a checkout and makes its attempts, as task runs of its parent's flow."""

import asyncio
import os
import sys
import threading
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from prefect.settings import get_current_settings

from evalyard.flows.children import Parent
from evalyard.flows.commits.watch import Watch
from evalyard.flows.commits.workspace import Workspace
from evalyard.flows.connection import connect
from evalyard.flows.interrupts import Interrupts
from evalyard.flows.scheduler import Scheduler
from evalyard.flows.stops import INTERRUPTED, Budget
from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import UsageError
from evalyard.project.discovery import discover_evals
from evalyard.project.loading import load_project
from evalyard.project.plan import Case, Plan, Project, Request
from evalyard.project.planning import plan_base
from evalyard.runtime.process import own_process, paused_collector
from evalyard.tasks.services import Services

LOAD_LIMIT = 300
"""Seconds. An old commit may start a server, or wait for input, as it is imported."""


@dataclass(frozen=True)
class CommitOrder:
    """What the worker is told first. After that it is told which attempts to make."""

    run_id: str
    experiment: str
    evals: dict[str, str]
    """Each eval's file, by id."""
    request: Request
    budget: float | None
    concurrency: int
    store: str
    workspace: Workspace
    root: Path
    """The project's folder in the checkout."""
    search_path: list[str]


class _Relay:
    """The parent stores each result, so that the journal has one writer."""

    def __init__(self, parent: Parent) -> None:
        self._parent = parent

    async def store(self, result: AttemptResult) -> None:
        self._parent.send("result", result)


async def work(order: CommitOrder, parent: Parent) -> None:
    """Answers each request with why it stopped, if it did, and with what the agent has used."""
    own_process()
    sys.path[:] = order.search_path
    watch = Watch(order.workspace)
    impatience = threading.Timer(LOAD_LIMIT, _give_up, [parent])
    impatience.start()
    try:
        with paused_collector():
            plan = _load(order, parent)
    finally:
        impatience.cancel()
    (experiment,) = plan.experiments
    evals = {each.id: each for each in experiment.evals}
    async with connect() as events, Services(plan, parent.notice, parent.log) as services:
        await services.preflight(experiment, experiment.evals[0], experiment.agent)
        judges = {
            each.judge.base_url or os.environ.get("OPENAI_BASE_URL")
            for each in evals.values()
            if each.judge.model
        }
        agent = watch.begin(experiment.agent, [get_current_settings().api.url, *judges])
        definition = experiment.definition.model_copy(update={"agent": agent})
        scheduler = Scheduler(
            replace(experiment, definition=definition),
            services,
            events,
            _Relay(parent),
            concurrency=min(order.concurrency, experiment.settings.max_concurrency),
            budget=Budget(order.budget),
        )
        interrupts = Interrupts(services)
        requests: asyncio.Queue[object] = parent.obey(services, interrupts)
        with interrupts.calling(partial(scheduler.halt, INTERRUPTED)):
            parent.send("answer", (None, watch.exposure()))
            while isinstance(request := await requests.get(), tuple):
                wanted, purpose, scheduler.budget.spent = request
                await scheduler.run([(evals[id], n) for id, n in wanted if id in evals], purpose)
                parent.send("answer", (scheduler.stop, watch.exposure()))


def _give_up(parent: Parent) -> None:
    parent.send("error", f"It has not loaded in {LOAD_LIMIT} s.")
    os._exit(1)


def _load(order: CommitOrder, parent: Parent) -> Plan:
    project = replace(load_project(order.root), store=order.store)
    cases = [case for case in _loadable(project, order, parent) if case.id in order.evals]
    if not cases:
        raise UsageError("None of today's evals is found there.")
    experiment = plan_base(project, order.request, order.experiment, cases)
    return Plan(order.run_id, project, (experiment,), order.request)


def _loadable(project: Project, order: CommitOrder, parent: Parent) -> list[Case]:
    """An eval file that imports what the commit lacks spoils no other."""
    cases: list[Case] = []
    errors = []
    for file in dict.fromkeys(order.evals.values()):
        try:
            cases += discover_evals(project, [project.root / file])
        except UsageError as error:
            errors.append(error)
    if errors and not cases:
        raise errors[0]
    for each in errors:
        parent.notice(f"On the base, {each}")
    return cases
