"""Scripts and checks that the converters' tests share."""

import json
from pathlib import Path

from evalyard import Usage
from evalyard.testing import ModelReply, ToolUse

BILL = Usage(input_tokens=100, output_tokens=20, cache_read_tokens=1000, cache_write_tokens=10)

TRACK_TWO = ModelReply(
    "Checking.",
    [ToolUse("track_parcel", {"order": 7}, "c1"), ToolUse("track_parcel", {"order": 0}, "c2")],
)
AI_SDK_SCRIPT = [
    *(TRACK_TWO, ToolUse("refund", {"order": 7}, "c3"), "Refunded.", "Not refunded."),
    *(ToolUse("track_parcel", {"order": 1042}), "It arrives on Friday."),
]


def ai_sdk_steps():
    return json.loads((Path(__file__).parent / "fixtures/ai_sdk_steps.json").read_text())


def helpdesk(request):
    """Calls the one tool on offer, and then repeats what it returned."""
    if request.tool_results:
        return request.tool_results[-1]
    [tool] = request.tools
    return ToolUse(tool, {"order": 1042})


def gist(turn):
    """Each event as a short tuple."""
    fields = {
        "message": lambda e: e.text,
        "action.called": lambda e: (e.call_id, e.name, e.input),
        "action.result": lambda e: (e.call_id, e.status),
        "input.requested": lambda e: ("asks", e.request.action, e.request.input),
        "thinking": lambda e: ("thinks", e.text),
        "subagent.called": lambda e: ("delegates", e.name),
        "subagent.completed": lambda e: ("delegated", e.status),
    }
    return [fields.get(event.type, lambda e: (e.type,))(event) for event in turn.events]


def assert_billed(turn, requests, model="gpt-5.4-mini", bill=BILL):
    """The turn is whole, and has the bill of exactly this many requests, each on its own."""
    assert turn.events_complete is True
    one = bill.model_copy(update={"requests": 1, "model": model})
    parts = turn.usage.per_request or [turn.usage]
    assert [part.model_copy(update={"endpoint": None}) for part in parts] == [one] * requests
    assert (turn.usage.input_tokens, turn.usage.model) == (100 * requests, model)
