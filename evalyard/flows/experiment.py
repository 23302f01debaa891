"""The body of the flow `evalyard-experiment`."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from prefect import State
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Completed, Failed
from prefect.utilities.urls import url_for

from evalyard.flows.connection import EventSink
from evalyard.flows.limits import declare_limits
from evalyard.flows.monitor import emit_ending, monitoring, publish_summary
from evalyard.flows.recorder import ExperimentRecorder
from evalyard.flows.run import RunContext
from evalyard.flows.scheduler import Scheduler, Wanted
from evalyard.flows.sharding.choice import cpu_bound, shards_asked_for, shards_possible
from evalyard.flows.stops import INTERRUPTED, Budget, StopCause
from evalyard.model.attempt import Purpose
from evalyard.results.analysis.wording import counted
from evalyard.runtime.terminal import printable
from evalyard.runtime.threads import in_thread


class ExperimentFlow:
    def __init__(self, session: RunContext, recorder: ExperimentRecorder, feed: EventSink) -> None:
        self.session = session
        self.recorder = recorder
        self.feed = feed
        self.error: Exception | None = None
        self.over = asyncio.Event()
        """Set once all that is left is to tell Prefect."""

    async def run(self) -> State[Any]:
        try:
            return await self._run()
        except Exception as error:
            self.error = error
            self.over.set()
            return Failed(message=printable(f"{type(error).__name__}: {error}"))

    async def _run(self) -> State[Any]:
        context = FlowRunContext.get()
        assert context is not None and context.flow_run is not None
        flow_run, recorder, interrupts = context.flow_run, self.recorder, self.session.interrupts
        interrupts.take_signals()
        url = url_for(flow_run)
        recorder.update(flow_run_id=str(flow_run.id), flow_run_url=url)
        self.session.services.notice(f"{recorder.experiment.id} in Prefect: {url or flow_run.name}")
        async with monitoring(flow_run.id, self._progress, interrupts.interrupt):
            await self._make_attempts()
            summary = await recorder.finish()
            self.over.set()
            publishing = asyncio.create_task(publish_summary(flow_run.id, summary))
        await publishing
        await self.feed.catch_up()
        emit_ending(summary)
        (part,) = summary.experiments
        message = " ".join(part.sentences)
        if part.run.status == "interrupted":
            return Cancelled(message=message)
        return Completed(message=message) if part.ok else Failed(message=message)

    def _progress(self) -> float:
        return 1 - len(self.recorder.open) / self.recorder.experiment.attempts

    async def _make_attempts(self) -> None:
        recorder, services = self.recorder, self.session.services
        await declare_limits(recorder.experiment, services.notice_once)
        if shards := shards_asked_for(self.session.plan):
            await self._in_shards(shards)
        else:
            await self._wherever_is_quickest()
        if recorder.experiment.settings.confirm and not recorder.stop:
            await self._confirm()
        for key, spans in (await services.traces.drain(recorder.experiment.id)).items():
            recorder.writer.append_spans(key, spans)

    async def _wherever_is_quickest(self) -> None:
        recorder = self.recorder
        shards = shards_possible(self.session.plan, recorder.experiment)
        await self._in_this_process(await recorder.rest(), "planned", shards)
        if recorder.stop or not await recorder.rest():
            return
        from evalyard.flows.sharding.shard import CANNOT_LOAD

        # Nobody asked for shards, so a project that cannot be loaded twice is no worse off.
        if (stop := await self._in_shards(shards)) and stop.message.startswith(CANNOT_LOAD):
            self.session.services.notice(f"Going on in one process. {stop.message}")
            await self._in_this_process(await recorder.rest(), "planned")

    async def _in_shards(self, shards: int) -> StopCause | None:
        from evalyard.flows.sharding.supervisor import ShardDealer

        await ShardDealer(self.session, self.recorder, shards).run()
        return self.recorder.stop

    async def _in_this_process(
        self, wanted: Sequence[Wanted], purpose: Purpose, shards: int = 1
    ) -> None:
        """With more `shards` than one to be had, it may leave the rest to them."""
        recorder, settings = self.recorder, self.recorder.experiment.settings
        budget = Budget(settings.budget, recorder.spent)
        pool = Scheduler(
            recorder.experiment,
            self.session.services,
            self.feed,
            recorder.deliver,
            settings.max_concurrency,
            budget,
            purpose,
        )
        watching = asyncio.create_task(cpu_bound(pool, shards)) if shards > 1 else None
        try:
            with self.session.interrupts.calling(partial(pool.cancel, INTERRUPTED)):
                recorder.stop = await pool.run(wanted)
        finally:
            if watching:
                watching.cancel()

    async def _confirm(self) -> None:
        from evalyard.results.analysis.confirm import Confirmation
        from evalyard.results.store.reader import Results

        recorder = self.recorder

        def begin() -> Confirmation:
            with Results(recorder.store) as results:
                return Confirmation(results, recorder.record)

        confirmation = await in_thread(begin)
        recorder.on_result = confirmation.record
        made: Counter[str] = Counter()
        while not recorder.stop and (extra := confirmation.next_round()):
            if not made:
                self.session.services.notice(
                    f"Rerunning {counted(len(extra), 'eval')} that did worse than usual."
                )
            first = max(recorder.experiment.settings.runs, recorder.agenda.numbers_used)
            wanted = [
                (recorder.evals[id], first + made[id] + n) for id in extra for n in range(extra[id])
            ]
            made.update(extra)
            await self._in_this_process(wanted, "confirm")
        recorder.update(findings=confirmation.findings())
