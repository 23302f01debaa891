"""An attempt's turns as the steps that a reader follows: a call and its result are one."""

import json
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evalyard.model import events
from evalyard.model.command import CommandRecord
from evalyard.model.evidence import ToolCall, TurnRecord
from evalyard.scoring.calls import CallPairing, SubagentCall
from evalyard.viewer import markdown
from evalyard.viewer.attachments import Attachment, attached, images_in


@dataclass(slots=True, eq=False)
class Step:
    """Two steps are equal when they say the same, whatever their ids and times."""

    kind: str
    text: str = ""
    name: str = ""
    input: Any = None
    output: Any = None
    status: str | None = None
    labels: Sequence[str] = ()
    """A prompt's chosen options, or the options of a question."""
    files: Sequence[Attachment] = ()
    number: int = 0
    turn: int = 0
    call_id: str | None = None
    opens: TurnRecord | None = None
    command: CommandRecord | None = None
    is_markdown: bool = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Step) and self._said() == other._said()

    def _said(self) -> tuple[object, ...]:
        values = _exactly([self.input, self.output])
        return self.kind, self.text, self.name, self.status, values, [*self.labels, *self.files]


def steps(turns: Sequence[TurnRecord], commands: Sequence[CommandRecord] = ()) -> list[Step]:
    """The eval's own `commands` go between the turns, by their times."""
    tools = _calls(turns, ToolCall, events.ActionCalled, events.ActionResult)
    subagents = _calls(turns, SubagentCall, events.SubagentCalled, events.SubagentCompleted)
    waiting = deque(sorted(commands, key=lambda one: one.started_at))
    found: list[Step] = []
    for record in turns:
        while waiting and waiting[0].started_at < record.started_at:
            found.append(_command(waiting.popleft()))
        calls = tools[record.session], subagents[record.session]
        own = [_step(event, *calls) for event in record.turn.events]
        data = None if record.turn.data is None else Step("data", output=record.turn.data)
        for step in filter(None, (_prompt(record), *own, data)):
            step.turn = record.index
            step.files = step.files or images_in([step.text, step.output])
            found.append(step)
    found += map(_command, waiting)
    room = markdown.LONGEST_TRANSCRIPT
    for number, step in enumerate(found, start=1):
        step.number = number
        if step.kind == "assistant" and room > 0 and markdown.looks_like_markdown(step.text):
            step.is_markdown, room = True, room - len(step.text)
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
        [(side[at].name, _exactly(side[at].input)) for at in found]
        for side, found in zip((a, b), places, strict=True)
    ]
    if calls[0] == calls[1]:
        return None
    shared = first_difference(*calls)
    return [*places[0], len(a)][shared], [*places[1], len(b)][shared]


def _exactly(value: Any) -> str:
    """Python takes `true` and `1` for equal, and a tool may not."""
    return json.dumps(value, sort_keys=True, default=str)


def _command(record: CommandRecord) -> Step:
    status = "completed" if record.exit_code == 0 else "failed"
    output = [record.exit_code, record.stdout, record.stderr]
    return Step("command", record.command, output=output, status=status, command=record)


def _prompt(record: TurnRecord) -> Step:
    files = [attached(file) for file in record.input.files or ()]
    answers = record.input.responses or ()
    choices = [f"✓ {answer.option_id}" for answer in answers if answer.option_id]
    return Step("user", record.input.text, labels=choices, files=files, opens=record)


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
