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
ResultStatus = Literal["completed", "failed", "rejected"]


def said(text: str | None) -> list[Event]:
    return [Message(role="assistant", text=text)] if text else []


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


def cut_short(reason: str | None) -> str | None:
    """The failure that a finish reason stands for, in any provider's spelling, if it is one."""
    limits = ("length", "max_tokens", "model_context_window_exceeded")
    filters = ("content_filter", "content-filter", "safety")
    if str(reason).lower() in (*limits, *filters, "pause_turn", "error"):
        return f"The model stopped before it had finished: {reason}."
    return None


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
