"""The stop reasons and tool statuses that are known to be good, in each provider's spelling.

Whatever is not listed is a failure, so that a word which a provider adds later cannot pass.
"""

import re
from typing import Any, Literal

from evalyard.model.events import ActionResult, Event

ResultStatus = Literal["completed", "failed", "rejected"]

_FINISHED = (
    *("stop", "stop_sequence", "end_turn", "end_of_turn", "eos", "eos_token"),
    *("complete", "completed"),
    *("tool_call", "tool_calls", "tool_use", "tool_deferred", "function_call"),
)
# LangChain joins the reasons of a stream's chunks, and some servers send theirs twice.
_GOOD_STOP = re.compile(f"({'|'.join(_FINISHED)})+")

_TOOL_STATUSES: dict[str, ResultStatus | None] = {
    **dict.fromkeys(("completed", "success", "ok", "text", "json", "content"), "completed"),
    **dict.fromkeys(("rejected", "denied", "declined", "execution_denied"), "rejected"),
    # These have not run to an end, so they have no result.
    **dict.fromkeys(("pending", "queued", "in_progress", "skipped"), None),
    **dict.fromkeys(("calling", "searching", "generating", "interpreting"), None),
}


def cut_short(*reasons: Any) -> str | None:
    """The failure that a reply's stop reasons stand for, if any. One that is missing is none."""
    for reason in filter(None, reasons):
        if _word(reason) == "refusal":
            return "The model refused, and stopped before it had finished: refusal."
        if not _GOOD_STOP.fullmatch(_word(reason)):
            return f"The model stopped before it had finished: {reason}."
    return None


def tool_result(call_id: str, output: Any, status: Any) -> list[Event]:
    """The result of a call that has this status. A call that has not ended has none."""
    outcome = _TOOL_STATUSES.get(_word(status or "completed"), "failed")
    if outcome is None:
        return []
    return [ActionResult(call_id=call_id, output=output, status=outcome)]


def _word(value: Any) -> str:
    """Google's SDK gives an enum, and the AI SDK spells with hyphens."""
    return str(getattr(value, "name", value)).lower().replace("-", "_")
