"""The attempts that a strategy asks for after the planned ones."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from evalyard.flows.connection import EventSink
from evalyard.flows.interrupts import Interrupts
from evalyard.flows.recorder import ExperimentRecorder
from evalyard.flows.scheduler import Scheduler
from evalyard.flows.strategies.confirm import Inquiry
from evalyard.flows.strategies.protocol import Evidence, evidence_of, follow
from evalyard.model.attempt import AttemptResult
from evalyard.results.analysis.confirm import Confirmation
from evalyard.results.analysis.wording import counted
from evalyard.results.store.reader import Results
from evalyard.runtime.threads import in_thread
from evalyard.tasks.services import Services

Side = Callable[[Sequence[tuple[str, int]]], Awaitable[list[AttemptResult]]]
"""Makes and stores attempts, which are given by eval id and number."""


@dataclass
class Reruns:
    """Numbers an experiment's further attempts, on whichever side, and has them made."""

    recorder: ExperimentRecorder
    scheduler: Scheduler
    services: Services
    interrupts: Interrupts
    events: EventSink
    _made: Counter[str] = field(default_factory=Counter)

    async def head(self, wanted: Sequence[tuple[str, int]]) -> list[AttemptResult]:
        """The side that is the experiment itself."""
        evals = self.recorder.evals
        return await self.scheduler.run([(evals[id], number) for id, number in wanted], "confirm")

    async def make(
        self, side: Side, counts: Mapping[str, int]
    ) -> list[tuple[str, Evidence]] | None:
        """What these attempts show, or `None` if the run has stopped."""
        if not self.scheduler.stop and (stop := self.scheduler.budget.stop):
            self.scheduler.halt(stop)
        if self.scheduler.stop:
            return None
        pending = self.recorder.pending
        first = max(
            0 if pending.bisection else pending.experiment.settings.runs, pending.numbers_used
        )
        wanted = [(id, first + self._made[id] + n) for id in counts for n in range(counts[id])]
        self._made.update(counts)
        return evidence_of(await side(wanted))


FollowUp = Callable[[Reruns], Awaitable[None]]
"""What an experiment does after its planned attempts. It puts its findings in the run's record."""


async def confirm(reruns: Reruns) -> None:
    """`run --confirm`: holds the evals against their history."""
    recorder = reruns.recorder

    def read() -> Confirmation:
        with Results(recorder.result_store, experiment=recorder.experiment.id) as results:
            return Confirmation(results, recorder.record)

    async def rerun(wanted: Sequence[tuple[str, int]]) -> list[AttemptResult]:
        return [known.forgive(result) for result in await reruns.head(wanted)]

    known = await in_thread(read)
    inquiry = Inquiry(known.tonight, known.pasts, early_exit=recorder.record.settings.early_exit)
    if suspects := len(inquiry.findings().undecided):
        reruns.services.notice(f"Rerunning {counted(suspects, 'eval')} that did worse than usual.")
    await follow(inquiry, lambda _, counts: reruns.make(rerun, counts))
    recorder.update(findings=known.complete(inquiry.findings()))
