"""The activity summary: what the agent did, in figures and lists."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from evalyard.model.evidence import ToolCall
from evalyard.scoring.transcript import Scope


def summarise_activity(scope: Scope) -> dict[str, Any]:
    """Plain JSON data. A call whose input has none of the usual keys is counted, not listed."""
    events = [event for record in scope.turns for event in record.turn.events]
    types = [event.type for event in events]
    calls = scope.calls
    return {
        "total_turns": len(scope.turns),
        "tool_calls": dict(Counter(call.tool or call.name for call in calls)),
        "total_tool_calls": len(calls),
        "files_read": _paths(call for call in calls if call.tool == "file_read"),
        "files_modified": _paths(c for c in calls if c.tool in ("file_write", "file_edit")),
        "shell_commands": [run for call in calls if (run := _shell_command(call))],
        "web_fetches": [fetch for call in calls if (fetch := _web_fetch(call))],
        "errors": [event.message for event in events if event.type == "error"],
        "thinking_blocks": types.count("thinking"),
        "compactions": types.count("compaction"),
        "duration": sum(record.duration_s for record in scope.turns),
        "usage": scope.usage.model_dump(exclude={"model", "per_request"}),
        "estimated_cost_usd": scope.cost_usd,
    }


def _field(holder: Any, kind: Any, *keys: str) -> Any:
    """The first value of this type under one of the keys."""
    values = (holder.get(key) for key in keys) if isinstance(holder, Mapping) else ()
    return next((value for value in values if isinstance(value, kind)), None)


def _paths(calls: Iterable[ToolCall]) -> list[str]:
    paths = (_field(call.input, str, "path", "file", "file_path", "filename") for call in calls)
    return list(dict.fromkeys(filter(None, paths)))


def _words(value: str | list[Any] | None) -> list[str]:
    return [value] if isinstance(value, str) else [str(word) for word in value or ()]


def _shell_command(call: ToolCall) -> dict[str, Any] | None:
    if call.tool != "shell":
        return None
    words = _words(_field(call.input, str | list, "command", "cmd", "program"))
    if not words:
        return None
    command = " ".join(words + _words(_field(call.input, str | list, "args")))
    code = _field(call.output, int, "exit_code", "exitCode")
    return {"command": command, "exit_code": code, "success": _success(call, not code)}


def _web_fetch(call: ToolCall) -> dict[str, Any] | None:
    url = call.tool == "web_fetch" and _field(call.input, str, "url", "uri", "endpoint", "href")
    if not url:
        return None
    status = _field(call.output, int, "status", "status_code")
    return {"url": url, "status": status, "success": _success(call, (status or 0) < 400)}


def _success(call: ToolCall, output_agrees: bool) -> bool | None:
    return None if call.status == "pending" else call.status == "completed" and output_agrees
