"""The events and turns that every converter builds."""

from collections.abc import Iterable
from typing import Any, Literal

from evalyard.adapters.converters.reading import arguments
from evalyard.model.events import (
    ActionCalled,
    ErrorEvent,
    Event,
    InputOption,
    InputRequest,
    InputRequested,
    Message,
    Thinking,
)
from evalyard.model.turn import Turn, TurnStatus
from evalyard.model.usage import Usage

APPROVE, REJECT = "approve", "reject"
_THINKING_TAGS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "seed:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}


def said(text: str | None) -> list[Event]:
    """A model's text as its message, after any reasoning that it put first between tags."""
    events: list[Event] = []
    text = text or ""
    # Some chat templates put the opening tag in the prompt. One in quotes or code is only a word.
    before, closed, after = text.partition("</think>")
    is_quoted = before.count("`") % 2 or before[-1:] + after[:1] in ("''", '""')
    if closed and "<think>" not in before and not is_quoted:
        text = "<think>" + text
    while opening := next((tag for tag in _THINKING_TAGS if text.lstrip().startswith(tag)), None):
        reasoning, _, text = text.lstrip().removeprefix(opening).partition(_THINKING_TAGS[opening])
        events += thought(reasoning.strip())
        text = text.lstrip()
    if text:
        events.append(Message(role="assistant", text=text))
    return events


def refused(text: str | None) -> list[Event]:
    """A refusal that the provider marks as one. Its words are the reply, and an error marks it."""
    return [*said(text), ErrorEvent(message=f"The model refused: {text}")] if text else []


def thought(text: str | None) -> list[Event]:
    return [Thinking(text=text)] if text else []


def ended(failed: object) -> Literal["completed", "failed"]:
    return "failed" if failed else "completed"


def called(call_id: str, name: str, given: Any) -> ActionCalled:
    return ActionCalled(call_id=call_id, name=name, input=arguments(given))


def approval(
    request_id: str,
    action: str,
    given: Any,
    prompt: str | None = None,
    options: Iterable[str] = (APPROVE, REJECT),
) -> InputRequested:
    request = InputRequest(
        id=request_id,
        prompt=prompt or f"Allow {action}?",
        action=action,
        input=arguments(given),
        options=tuple(InputOption(id=option) for option in options),
    )
    return InputRequested(request=request)


def whole_turn(
    events: Iterable[Event], usage: Usage | None, *, data: Any = None, failure: str | None = None
) -> Turn:
    """A turn that lists everything the agent did. It waits if any event asks for input.

    With no sign of the model at all, it is not known that the converter was given the whole turn.
    """
    listed = list(events)
    complete = bool(listed) or usage is not None or data is not None
    status: TurnStatus = "completed"
    if failure:
        status = "failed"
        listed.append(ErrorEvent(message=failure))
    elif any(event.type == "input.requested" for event in listed):
        status = "waiting"
    return Turn(
        status=status, events=tuple(listed), data=data, usage=usage, events_complete=complete
    )
