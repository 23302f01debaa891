"""Reads one turn of Claude Code's `stream-json`, whose lines are the Agent SDK's messages."""

from collections.abc import Container, Iterator

from evalyard.adapters.coding.transcript import Json, Reading, read_json_lines
from evalyard.adapters.converters.claude_sdk import from_claude_sdk_messages, trouble_of
from evalyard.model.errors import AgentError

_MESSAGES = ("system", "assistant", "user", "result")
_PROGRESS = ("stream_event", "rate_limit_event", "tool_progress", "tool_use_summary", "keep_alive")


def parse_claude_code(stdout: str, required: Container[str] = ()) -> Reading:
    """`required` names the MCP servers that must have started."""
    messages: list[Json] = []
    missing: list[AgentError] = []

    def read(line: Json) -> None:
        if line["type"] in _PROGRESS:
            return
        if line["type"] not in _MESSAGES:
            raise KeyError(line["type"])
        if line["type"] in ("assistant", "user") and not line["message"]["content"]:
            return
        from_claude_sdk_messages([line], partial=True)  # A malformed line must raise alone.
        messages.append(line)
        missing.extend(_missing_servers(line, required))

    understood = read_json_lines(stdout.split("\n"), read)
    turn = from_claude_sdk_messages(messages, partial=True)
    # A background task's end starts another round, which has a result of its own.
    said = [message for message in messages if message["type"] != "system"]
    finished = bool(said) and said[-1]["type"] == "result"
    if not (understood and finished):
        turn = turn.model_copy(update={"events_complete": False})
    trouble = trouble_of(said[-1]) if finished else None
    return Reading(
        turn,
        finished,
        error=missing[0] if missing else trouble,
        session_id=next((it["session_id"] for it in messages if "session_id" in it), None),
    )


def _missing_servers(line: Json, required: Container[str]) -> Iterator[AgentError]:
    """Claude Code goes on without an MCP server that does not start, which is no fair trial."""
    for server in line.get("mcp_servers", ()):
        if server["name"] in required and server["status"] in ("failed", "needs-auth"):
            yield AgentError(
                f"Claude Code could not use the MCP server {server['name']} ({server['status']}). "
                "Check its entry in mcp_servers=, as seen from inside the sandbox."
            )
