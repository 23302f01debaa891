"""Reads one turn of Claude Code's `stream-json`, whose lines are the Agent SDK's messages."""

from evalyard.adapters.coding.transcript import Json, Reading, read_json_lines
from evalyard.adapters.converters.claude_sdk import from_claude_sdk_messages, trouble_of

_MESSAGES = ("system", "assistant", "user", "result")
_PROGRESS = ("stream_event", "rate_limit_event", "tool_progress", "tool_use_summary", "keep_alive")


def parse_claude_code(stdout: str) -> Reading:
    messages: list[Json] = []

    def read(line: Json) -> None:
        if line["type"] in _PROGRESS:
            return
        if line["type"] not in _MESSAGES:
            raise KeyError(line["type"])
        if line["type"] in ("assistant", "user") and not line["message"]["content"]:
            return
        from_claude_sdk_messages([line], partial=True)  # A malformed line must raise alone.
        messages.append(line)

    understood = read_json_lines(stdout.split("\n"), read)
    turn = from_claude_sdk_messages(messages, partial=True)
    # A background task's end starts another round, which has a result of its own.
    said = [message for message in messages if message["type"] != "system"]
    finished = bool(said) and said[-1]["type"] == "result"
    if not (understood and finished):
        turn = turn.model_copy(update={"events_complete": False})
    return Reading(
        turn,
        finished,
        error=trouble_of(said[-1]) if finished else None,
        session_id=next((it["session_id"] for it in messages if "session_id" in it), None),
    )
