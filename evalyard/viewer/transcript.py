"""An attempt's turns as the steps that a reader follows: a call and its result are one."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from evalyard.model import events
from evalyard.model.evidence import ToolCall, TurnRecord
from evalyard.scoring.calls import CallPairing, SubagentCall


@dataclass(slots=True)
class Step:
    """Two steps are equal when they say the same, whatever their ids and times."""

    kind: str
    text: str = ""
    name: str = ""
    input: Any = None
    output: Any = None
    status: str | None = None
    labels: Sequence[str] = ()
    """A prompt's attachments and chosen options, or the options of a question."""
    number: int = field(default=0, compare=False)
    turn: int = field(default=0, compare=False)
    call_id: str | None = field(default=None, compare=False)
    opens: TurnRecord | None = field(default=None, compare=False)


def steps(turns: Sequence[TurnRecord]) -> list[Step]:
    tools = _calls(turns, ToolCall, events.ActionCalled, events.ActionResult)
    subagents = _calls(turns, SubagentCall, events.SubagentCalled, events.SubagentCompleted)
    found: list[Step] = []
    for record in turns:
        calls = tools[record.session], subagents[record.session]
        own = [_step(event, *calls) for event in record.turn.events]
        data = None if record.turn.data is None else Step("data", output=record.turn.data)
        for step in filter(None, (_prompt(record), *own, data)):
            step.number, step.turn = len(found) + 1, record.index
            found.append(step)
    return found


def first_difference(a: Sequence[object], b: Sequence[object]) -> int:
    """How many items the two have in common at their start."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(a), len(b)))


def first_different_calls(a: Sequence[Step], b: Sequence[Step]) -> tuple[int, int] | None:
    """Where on each side the first call with another name or input is, or that side's end.

    A model seldom says the same thing twice, so this is often the difference that matters.
    """
    places = [[at for at, step in enumerate(side) if step.call_id] for side in (a, b)]
    calls = [
        [(side[at].name, side[at].input) for at in found]
        for side, found in zip((a, b), places, strict=True)
    ]
    if calls[0] == calls[1]:
        return None
    shared = first_difference(*calls)
    return [*places[0], len(a)][shared], [*places[1], len(b)][shared]


def _prompt(record: TurnRecord) -> Step:
    files = [file.filename or file.mime_type for file in record.input.files or ()]
    answers = record.input.responses or ()
    choices = [f"✓ {answer.option_id}" for answer in answers if answer.option_id]
    return Step("user", record.input.text, labels=files + choices, opens=record)


def _calls(turns: Sequence[TurnRecord], *kind: Any) -> dict[int, deque[ToolCall]]:
    """Each session's calls of one kind, with their results, in the order they were made."""
    ledgers: dict[int, CallPairing] = defaultdict(lambda: CallPairing(*kind))
    for record in turns:
        ledgers[record.session].add(record)
    return {session: deque(ledger.calls) for session, ledger in ledgers.items()}


def _step(event: events.Event, tools: deque[ToolCall], subagents: deque[ToolCall]) -> Step | None:
    match event:
        case events.Message():
            return Step(event.role, event.text)
        case events.Thinking():
            return Step("thinking", event.text)
        case events.Compaction():
            return Step("compaction", event.reason or "")
        case events.ErrorEvent():
            return Step("error", event.message)
        case events.InputRequested():
            return _request(event.request)
        case events.ActionCalled():
            return _call("tool", tools, event.call_id, event.name)
        case events.ActionResult():
            return _call("tool", tools, event.call_id)
        case events.SubagentCalled():
            return _call("subagent", subagents, event.call_id, event.name)
        case events.SubagentCompleted():
            return _call("subagent", subagents, event.call_id)


def _call(kind: str, calls: deque[ToolCall], call_id: str, name: str = "unknown") -> Step | None:
    """The next call, if this event began it. Of results, only one without a call does that."""
    if not calls or (calls[0].call_id, calls[0].name) != (call_id, name):
        return None
    call = calls.popleft()
    url = getattr(call, "remote_url", None) or ""
    return Step(kind, url, call.name, call.input, call.output, call.status, call_id=call_id)


def _request(request: events.InputRequest) -> Step:
    return Step(
        "approval" if request.action else "question",
        "\n".join(filter(None, (request.prompt, request.display))),
        request.action or "",
        request.input,
        labels=[option.label or option.id for option in request.options or ()],
    )
