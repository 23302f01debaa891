"""The turns of one attempt, and the scopes that assertions look at."""

from bisect import insort
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from evalyard.model.events import (
    ActionCalled,
    ActionResult,
    Event,
    Message,
    SubagentCalled,
    SubagentCompleted,
)
from evalyard.model.evidence import ToolCall, TurnRecord
from evalyard.model.usage import Usage, sum_known, total_usage
from evalyard.scoring.calls import CallPairing, SubagentCall


@dataclass(frozen=True)
class Scope:
    """The evidence of one turn, one session or the whole attempt, as it stood at one moment."""

    label: str
    turns: tuple[TurnRecord, ...]
    calls: tuple[ToolCall, ...]
    subagents: tuple[ToolCall, ...]
    transcript: "Transcript"
    with_prompts: bool = True

    @property
    def events(self) -> tuple[Event, ...]:
        events: list[Event] = []
        for record in self.turns:
            if self.with_prompts:
                events.append(Message(role="user", text=record.input.text, loc=record.loc))
            events += record.turn.events
        return tuple(events)

    @property
    def messages(self) -> list[Message]:
        return [event for event in self.events if event.type == "message"]

    @property
    def latest_turns(self) -> list[TurnRecord]:
        """The last turn of each session."""
        return list({record.session: record for record in self.turns}.values())

    @property
    def has_failed_turn(self) -> bool:
        return any(record.turn.status == "failed" for record in self.turns)

    @cached_property
    def usage(self) -> Usage:
        return total_usage(record.turn.usage for record in self.turns)

    @property
    def cost_usd(self) -> float | None:
        """The cost of the turns whose cost is known."""
        return sum_known(record.cost_usd for record in self.turns)


class Transcript:
    """Turns are kept in the order they were sent, whichever session finished first."""

    def __init__(self) -> None:
        self.turns: list[TurnRecord] = []
        self._tools: dict[int, CallPairing] = {}
        self._subagents: dict[int, CallPairing] = {}

    @property
    def reports_actions(self) -> bool:
        return any(ledger.calls for ledger in self._tools.values())

    def add(self, record: TurnRecord) -> Scope:
        """Takes in a finished turn and returns its scope."""
        insort(self.turns, record, key=attrgetter("index"))
        session = record.session
        if session not in self._tools:
            self._tools[session] = CallPairing(ToolCall, ActionCalled, ActionResult)
            self._subagents[session] = CallPairing(SubagentCall, SubagentCalled, SubagentCompleted)
        calls, subagents = self._tools[session].add(record), self._subagents[session].add(record)
        label = f"turn {record.index + 1}"
        return Scope(label, (record,), calls, subagents, self, with_prompts=False)

    def scope(self, session: int | None = None) -> Scope:
        """One session so far or, by default, all of them."""
        wanted = [number for number in self._tools if session in (None, number)]
        return Scope(
            "the attempt" if session is None else f"session {session + 1}",
            tuple(record for record in self.turns if session in (None, record.session)),
            _in_order(self._tools[number] for number in wanted),
            _in_order(self._subagents[number] for number in wanted),
            self,
        )


def _in_order(ledgers: Iterable[CallPairing]) -> tuple[ToolCall, ...]:
    calls = [call for ledger in ledgers for call in ledger.calls]
    return tuple(sorted(calls, key=attrgetter("turn")))
