"""Whether to shard, and into how many."""

import asyncio
import os
import time
from typing import TYPE_CHECKING

from evalyard.model.errors import UsageError
from evalyard.project.plan import ExperimentPlan, Plan
from evalyard.runtime.loop import busy_clock
from evalyard.runtime.threads import in_thread

if TYPE_CHECKING:
    from multiprocessing.context import ForkServerContext

    from evalyard.flows.scheduler import Scheduler

_MOST_BY_ITSELF = 8
_BUSY = 0.8
_WINDOW = 0.2
# One slow window, as when the first attempts import what they need, foretells nothing.
_IN_A_ROW = 3
_START_SECONDS = 1.5
# The parent and the server need cores too, and a "core" is often half of a real one.
_EFFICIENCY = 0.6
_ON_A_WORK_POOL = 4


def shards_asked_for(plan: Plan) -> int:
    """0 when the attempts begin in this process."""
    request = plan.request
    if request.work_pool:
        return request.processes or _ON_A_WORK_POOL
    return request.processes if request.processes and request.processes > 1 else 0


def shards_possible(plan: Plan, experiment: ExperimentPlan) -> int:
    """How many processes a CPU-bound loop may turn to by itself."""
    if plan.request.processes or len(plan.experiments) > 1 or _has_fixed_port(plan):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_BY_ITSELF, experiment.settings.max_concurrency)


def _has_fixed_port(plan: Plan) -> bool:
    telemetry = plan.project.config.telemetry
    return telemetry is not None and telemetry.port is not None


def stand_by(plan: Plan) -> None:
    """Has an idle core import Prefect for the shards that this run asked for."""
    if not shards_asked_for(plan):
        return
    if _has_fixed_port(plan):
        raise UsageError("Shards cannot share telemetry.port. Leave it unset, or use one process.")
    if not plan.request.work_pool:
        from multiprocessing import forkserver

        process_context()
        forkserver.ensure_running()


def process_context() -> "ForkServerContext":
    """Shards are forked from a process that has imported Prefect and none of the user's code."""
    import multiprocessing

    os.environ.setdefault("DO_NOT_TRACK", "1")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["evalyard.flows.sharding.preload"])
    return context


async def cpu_bound(pool: "Scheduler", shards: int) -> None:
    """Has the pool hand over its queue once this process is what holds the run back."""
    worthwhile = 0
    while worthwhile < _IN_A_ROW:
        began, finished = time.monotonic(), pool.finished
        loop_began, cpu_began = busy_clock(), time.process_time()
        await asyncio.sleep(_WINDOW)
        # Starting a wave of slow attempts is busy too, so a whole wave must have ended.
        while pool.finished - finished < pool.concurrency:
            await asyncio.sleep(_WINDOW / 4)
        took = time.monotonic() - began
        left = took / (pool.finished - finished) * len(pool.queue)
        # A plain `def` agent keeps threads busy and leaves the loop idle.
        busy = max(busy_clock() - loop_began, time.process_time() - cpu_began)
        saved = left * (1 - 1 / (_EFFICIENCY * shards))
        worthwhile = worthwhile + 1 if busy > _BUSY * took and saved > _START_SECONDS else 0
    await in_thread(_wait_for_the_fork_server)
    pool.hand_over()


def _wait_for_the_fork_server() -> None:
    process = process_context().Process()
    process.start()
    process.join()
