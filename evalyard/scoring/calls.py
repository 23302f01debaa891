"""Pairs calls with their results."""

from typing import Any

from evalyard.model.events import ActionCalled, ActionResult, SubagentCalled, SubagentCompleted
from evalyard.model.evidence import ToolCall, TurnRecord

UNKNOWN = "unknown"
"""The name of a call of which only the result was reported."""


class SubagentCall(ToolCall):
    remote_url: str | None = None


class CallPairing:
    """One session's calls of one kind.

    Calls that are made together are a batch. Where several open calls have a result's id, it closes
    the first of them in the latest batch.
    """

    def __init__(
        self,
        call: type[ToolCall],
        opening: type[ActionCalled | SubagentCalled],
        closing: type[ActionResult | SubagentCompleted],
    ) -> None:
        self.calls: list[ToolCall] = []
        self._call, self._opening, self._closing = call, opening, closing
        self._open: dict[str, list[list[int]]] = {}

    def add(self, record: TurnRecord) -> tuple[ToolCall, ...]:
        """Takes in a turn and returns its view: the calls that it made or closed."""
        touched: dict[int, None] = {}
        batch: dict[str, list[int]] = {}
        for event in record.turn.events:
            if isinstance(event, self._opening):
                position = self._append(record, vars(event))
                if event.call_id not in batch:
                    batch[event.call_id] = []
                    self._open.setdefault(event.call_id, []).append(batch[event.call_id])
                batch[event.call_id].append(position)
                touched[position] = None
            elif isinstance(event, self._closing):
                touched[self._close(record, event)] = None
                batch = {}
            elif event.type == "message":
                batch = {}
        return tuple(self.calls[position] for position in touched)

    def _append(self, record: TurnRecord, fields: dict[str, Any]) -> int:
        call = self._call(**fields, status="pending", session=record.session, turn=record.index)
        self.calls.append(call)
        return len(self.calls) - 1

    def _close(self, record: TurnRecord, result: ActionResult | SubagentCompleted) -> int:
        if batches := self._open.get(result.call_id):
            position = batches[-1].pop(0)
            if not batches[-1]:
                batches.pop()
        else:
            position = self._append(record, {"call_id": result.call_id, "name": UNKNOWN})
        outcome = {"output": result.output, "status": result.status}
        if isinstance(result, ActionResult):
            outcome |= {"duration_s": result.duration_s, "may_have_failed": result.may_have_failed}
        self.calls[position] = self.calls[position].model_copy(update=outcome)
        return position
