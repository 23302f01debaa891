"""Google's `generateContent`, as it is on the wire."""

from collections.abc import Iterator
from typing import Any

from evalyard.adapters.converters.statuses import cut_short
from evalyard.adapters.converters.turns import called, ended, said, thought, whole_turn
from evalyard.model.events import ActionResult, Event
from evalyard.model.turn import Turn


def from_gemini(reply: dict[str, Any]) -> Turn:
    """The first candidate, without its usage."""
    candidate = (reply.get("candidates") or [{}])[0]
    blocked = reply.get("promptFeedback", {}).get("blockReason")
    failure = cut_short(blocked, candidate.get("finishReason"))
    return whole_turn(content_events(candidate.get("content", {})), None, failure=failure)


def content_events(content: dict[str, Any]) -> Iterator[Event]:
    """Calls pair with their results by name, since clients make up ids where Gemini gives none."""
    for part in content.get("parts") or ():
        if call := part.get("functionCall"):
            yield called(call["name"], call["name"], call.get("args") or {})
        elif result := part.get("functionResponse"):
            output = result.get("response")
            failed = isinstance(output, dict) and output.keys() == {"error"}
            yield ActionResult(call_id=result["name"], output=output, status=ended(failed))
        else:
            yield from (thought if part.get("thought") else said)(part.get("text"))
