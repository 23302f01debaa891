"""The one queue through which reporters are called, so that no attempt waits for them."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Iterable
from queue import SimpleQueue
from typing import Self

from evalyard.model.attempt import AttemptResult
from evalyard.model.summary import RunSummary
from evalyard.project.plan import Plan
from evalyard.reporters.files import FileReporter
from evalyard.runtime.secrets import clip
from evalyard.runtime.threads import in_thread

# Waking this thread for each attempt would cost a fast run more than its reporters do.
_GATHER = 0.02


class Dispatcher:
    """Calls one callback at a time, in order: a `def` in one thread, an `async def` on the loop.

    `extra_reporters` are those of single evals. Leaving the context waits for the queue to empty.
    """

    def __init__(self, reporters: Iterable[object], notice: Callable[[str], None]) -> None:
        self._reporters = tuple(reporters)
        self._notice = notice
        self._queue: SimpleQueue[tuple[str, object, tuple[object, ...]] | None] = SimpleQueue()
        self._all_written = True
        self._complained: set[tuple[int, str]] = set()

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._worker = asyncio.create_task(in_thread(self._work))
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._queue.put(None)
        await self._worker

    def run_start(self, plan: Plan, extra_reporters: Iterable[object] = ()) -> None:
        self._queue.put(("on_run_start", plan, tuple(extra_reporters)))

    def eval_complete(self, result: AttemptResult, extra_reporters: Iterable[object] = ()) -> None:
        self._queue.put(("on_eval_complete", result, tuple(extra_reporters)))

    async def run_complete(
        self, summary: RunSummary, extra_reporters: Iterable[object] = ()
    ) -> bool:
        """Waits for every reporter, and says whether each file reporter wrote its file."""
        self._queue.put(("on_run_complete", summary, tuple(extra_reporters)))
        await self.__aexit__()
        return self._all_written

    def _work(self) -> None:
        for callback, argument, extra in iter(self._queue.get, None):
            for reporter in {id(one): one for one in self._reporters + extra}.values():
                try:
                    self._call(reporter, callback, argument)
                except BaseException as error:  # Not even `sys.exit` in a reporter stops a run.
                    self._complain(reporter, callback, error)
            if callback == "on_eval_complete" and self._queue.empty():
                time.sleep(_GATHER)

    def _call(self, reporter: object, callback: str, argument: object) -> None:
        method = getattr(reporter, callback, None)
        if method is not None and inspect.isawaitable(returned := method(argument)):
            awaited = asyncio.run_coroutine_threadsafe(_failure_of(returned), self._loop)
            if error := awaited.result():
                raise error

    def _complain(self, reporter: object, callback: str, error: BaseException) -> None:
        """Once for each callback, since one that fails usually fails for every attempt."""
        if isinstance(reporter, FileReporter):
            self._all_written = False
            self._notice(f"error: {reporter.path} could not be written: {clip(str(error), 500)}")
        elif (id(reporter), callback) not in self._complained:
            self._complained.add((id(reporter), callback))
            self._notice(
                f"warning: the reporter {type(reporter).__name__} raised in {callback}, which "
                f"changes no result: {type(error).__name__}: {clip(str(error), 500)}"
            )


async def _failure_of(awaitable: Awaitable[object]) -> BaseException | None:
    """Hands back what was raised, because a `SystemExit` that escapes a task stops the loop."""
    try:
        await awaitable
    except (Exception, SystemExit) as error:
        return error
    return None
