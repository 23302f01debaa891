"""What can be read off one turn."""

from evalyard.model.events import ErrorEvent, InputRequest
from evalyard.model.turn import Turn

_CUT_SHORT = "The send was cut short: "


class IdleTurn(Turn):
    """The answer of `evalyard check`'s idle agent, whose silence is graded like any other reply."""


def last_message(turn: Turn) -> str:
    for event in reversed(turn.events):
        if event.type == "message" and event.role == "assistant" and event.text.strip():
            return event.text
    return ""


def is_empty(turn: Turn) -> bool:
    """It completed with no message, no data and no action."""
    if isinstance(turn, IdleTurn):
        return False
    acted = any(event.type.startswith(("action.", "subagent.")) for event in turn.events)
    return turn.status == "completed" and not (acted or last_message(turn)) and turn.data is None


def last_error(turn: Turn) -> str:
    errors = [event.message for event in turn.events if event.type == "error"]
    return errors[-1] if errors else "the agent reported no error event"


def pending_requests(turn: Turn) -> tuple[InputRequest, ...]:
    if turn.status != "waiting":
        return ()
    return tuple(event.request for event in turn.events if event.type == "input.requested")


def cut_short(kept: Turn | None, reason: str) -> Turn:
    """The record of a send that never returned, with what the adapter had kept of it."""
    kept = kept or Turn()
    events = (*kept.events, ErrorEvent(message=_CUT_SHORT + reason))
    return kept.model_copy(update={"status": "failed", "events": events, "events_complete": False})


def timed_out_after(timeout: float) -> str:
    """The reason for a send that its own `timeout` cut short."""
    return f"it timed out after {timeout:g} s"


def was_cut_short(turn: Turn) -> bool:
    """If so, its usage is only a lower bound."""
    return turn.status == "failed" and last_error(turn).startswith(_CUT_SHORT)
