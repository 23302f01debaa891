"""Answers a test from an earlier attempt's turns, and says when they cannot stand in."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NoReturn

from pydantic import InstanceOf

from evalyard.adapters.agent import Agent
from evalyard.adapters.context import AgentContext
from evalyard.authoring.driver import Driver, Sender, User
from evalyard.authoring.recorder import Recorder
from evalyard.authoring.signals import StopTest
from evalyard.gateway.cost import Prices
from evalyard.model.evidence import TurnRecord
from evalyard.model.settings import JudgeSettings
from evalyard.model.turn import TurnInput
from evalyard.scoring.display import plural, show
from evalyard.scoring.transcript import Scope
from evalyard.scoring.turns import last_error, timed_out_after, was_cut_short


class Recording:
    """Good for one try. After it, `gap` or `broke_off` says that its outcome must not be used."""

    def __init__(
        self, turns: Sequence[TurnRecord], *, had_sandbox: bool = False, errored: bool = False
    ) -> None:
        self.had_sandbox = had_sandbox
        self.errored = errored
        """The agent, its infrastructure or the clock ended the recorded attempt."""
        self.unsent: dict[int, deque[TurnRecord]] = defaultdict(deque)
        for record in turns:
            self.unsent[record.session].append(record)
        self.gap: str | None = None
        """What the test wanted that the recording does not hold."""
        self.broke_off = False
        """The test got as far as the error that ended the recorded attempt."""


class RecordedAgent(Agent):
    """Its `send` is never called."""

    recording: InstanceOf[Recording]

    @staticmethod
    def of(name: str, recording: Recording) -> "RecordedAgent":
        return RecordedAgent(kind="remote", name=name, send=_never_called, recording=recording)


def _never_called(input: TurnInput, ctx: AgentContext) -> NoReturn:
    raise NotImplementedError


class ReplayDriver(Driver):
    """Turns keep their recorded order, duration and cost."""

    def __init__(
        self, agent: RecordedAgent, recorder: Recorder, prices: Prices, judge: JudgeSettings
    ) -> None:
        super().__init__(agent, recorder, prices, judge)
        self._recording = agent.recording

    async def hear(self, user: User, sender: Sender, *, opening: bool) -> str | None:
        """The recorded user's words stand, as long as the user is the same."""
        record = self._next(sender)
        if record and record.conversation == sender.conversation:
            return record.input.text
        if opening:
            self._refuse("its prompts have changed: it has another simulated user")
        return None

    async def send(self, sender: Sender, input: TurnInput, timeout: float | None) -> Scope:
        recording, ctx = self._recording, sender.ctx
        if (record := self._next(sender)) is None:
            self._refuse(f"its prompts have changed: {show(input.text)} was not sent then")
        recording.unsent[sender.session].popleft()
        if change := _change(record.input, input):
            self._refuse(f"its prompts have changed: turn {record.index + 1} {change}")
        if not _ends_alike(record, timeout):
            if recording.errored and was_cut_short(record.turn):
                self._break_off()
            self._refuse(f"turn {record.index + 1} would end otherwise with today's timeout")
        cost = record.cost_usd
        cost = self.prices.cost(record.turn.usage, ctx.model) if cost is None else cost
        ctx.session.capture(record.session_id)
        return self.transcript.add(record.model_copy(update={"loc": sender.loc, "cost_usd": cost}))

    def needs_sandbox(self) -> None:
        if self._recording.had_sandbox:
            self._refuse("it needs a live sandbox")

    def test_returned(self) -> None:
        if left := sum(map(len, self._recording.unsent.values())):
            gap = f"its prompts have changed: {plural(left, 'recorded turn')} went unsent"
            self._recording.gap = self._recording.gap or gap

    def _next(self, sender: Sender) -> TurnRecord | None:
        recording = self._recording
        if recording.errored and not any(recording.unsent.values()):
            self._break_off()
        return next(iter(recording.unsent[sender.session]), None)

    def _refuse(self, gap: str) -> NoReturn:
        self._recording.gap = self._recording.gap or gap
        self._stop()

    def _break_off(self) -> NoReturn:
        self._recording.broke_off = True
        self._stop()

    def _stop(self) -> NoReturn:
        # As after a skip, no judge is paid for a grade that will not be used.
        self.recorder.skip_reason = "the recording ends here"
        raise StopTest


def _change(then: TurnInput, now: TurnInput) -> str | None:
    if then.text != now.text:
        return f"was {show(then.text)} and is now {show(now.text)}"
    if (then.files or ()) != (now.files or ()):
        return "had other files"
    return None if then.responses == now.responses else "had other answers"


def _ends_alike(record: TurnRecord, timeout: float | None) -> bool:
    if was_cut_short(record.turn):
        return timeout is not None and last_error(record.turn).endswith(timed_out_after(timeout))
    return timeout is None or record.duration_s <= timeout
