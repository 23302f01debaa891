"""Reads what a program says in the Agent Client Protocol."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from evalyard.adapters.coding.transcript import Json, read_json_lines
from evalyard.adapters.converters.reading import text_of
from evalyard.adapters.converters.statuses import tool_result
from evalyard.adapters.converters.turns import said
from evalyard.gateway.tokens import inclusive_usage
from evalyard.model.events import (
    ActionCalled,
    ActionResult,
    Compaction,
    Event,
    InputOption,
    InputRequest,
    InputRequested,
    Message,
    Thinking,
)
from evalyard.model.usage import Usage
from evalyard.runtime.fields import get
from evalyard.scoring.tool_names import CODING_TOOLS, normalize_tool_name

_TOOLS_BY_KIND = {
    "read": "file_read",
    "edit": "file_edit",
    "move": "file_edit",
    "delete": "file_write",
    "execute": "shell",
    "fetch": "web_fetch",
}
_NO_ACTION = {
    *("user_message_chunk", "plan", "plan_update", "plan_removed", "notice", "cursor_update"),
    *("available_commands_update", "current_mode_update", "config_option_update"),
    *("session_info_update", "usage_update", "token_usage", "prompt_suggestions_update"),
    *("compaction_update", "compaction_summary_chunk"),
}


@dataclass
class _ToolCallParts:
    """Its fields come in pieces, so it becomes an event only when the turn is taken."""

    id: str
    name: str
    fields: Json = field(default_factory=dict)
    closed: bool = False

    def event(self) -> ActionCalled:
        kind = self.fields.get("kind")
        name = self.fields.get("name") or self.name
        tool = _TOOLS_BY_KIND.get(str(kind))
        if tool != "shell":  # Its title may be the command itself, such as `ls`.
            tool = normalize_tool_name(name, CODING_TOOLS) or tool
        input = self.fields.get("rawInput")
        if not input and (locations := self.fields.get("locations")):
            input = {"path": get(locations[0], "path")}
        elif not input and tool == "shell":
            input = {"command": self.fields.get("title")}
        return ActionCalled(call_id=self.id, name=name, tool=tool, input=input)


class AcpTranscript:
    """It outlives a turn, since a call may be closed in a later one."""

    def __init__(self) -> None:
        self._calls: dict[str, _ToolCallParts] = {}
        self._entries: list[Event | _ToolCallParts] = []

    def take(self, lines: Iterable[str], asking: Sequence[Json] = ()) -> tuple[list[Event], bool]:
        """The events of these lines and open requests, and whether every line was understood."""
        understood = read_json_lines(lines, self._read)
        events: list[Event] = []
        for entry in self._entries:
            if isinstance(entry, _ToolCallParts):
                events.append(entry.event())
            elif isinstance(entry, Message):
                events += said(entry.text)
            else:
                events.append(entry)
        self._entries = []
        return [*events, *map(self._request, asking)], understood

    def reject(self, call_id: str) -> None:
        self._calls[call_id].closed = True
        self._entries.append(ActionResult(call_id=call_id, status="rejected"))

    def _read(self, line: Json) -> None:
        if line.get("method") == "session/request_permission":
            self._update_call(line["params"]["toolCall"])
        elif line.get("method") == "session/update":
            self._update(line["params"]["update"])
        elif "jsonrpc" not in line:
            raise KeyError("jsonrpc")

    def _update(self, update: Json) -> None:
        match update["sessionUpdate"]:
            case "agent_message_chunk":
                self._say(Message(role="assistant", text=text_of([update["content"]])))
            case "agent_thought_chunk":
                self._say(Thinking(text=text_of([update["content"]])))
            case "tool_call" | "tool_call_update":
                self._update_call(update)
            case "compaction_update" if update["status"] == "completed":
                self._entries.append(Compaction())
            case unknown if unknown not in _NO_ACTION:
                raise KeyError(unknown)

    def _say(self, chunk: Message | Thinking) -> None:
        last = self._entries[-1] if self._entries else None
        if isinstance(last, Message | Thinking) and last.type == chunk.type:
            self._entries[-1] = chunk.model_copy(update={"text": last.text + chunk.text})
        else:
            self._entries.append(chunk)

    def _update_call(self, update: Json) -> None:
        id, status = update["toolCallId"], update.get("status")
        call = self._calls.get(id)
        if call is None or (call.closed and update.get("sessionUpdate") == "tool_call"):
            name = update.get("title") or update.get("kind") or "unknown"
            call = self._calls[id] = _ToolCallParts(id, str(name))
            self._entries.append(call)
        call.fields |= {key: value for key, value in update.items() if value is not None}
        if status and not call.closed:
            printed = text_of([get(part, "content") for part in call.fields.get("content", ())])
            result = tool_result(id, printed or call.fields.get("rawOutput"), status)
            self._entries += result
            call.closed = bool(result)

    def _request(self, asked: Json) -> InputRequested:
        call = self._calls[asked["toolCall"]["toolCallId"]]
        called = call.event()
        request = InputRequest(
            id=call.id,
            prompt=call.fields.get("title"),
            action=called.tool or called.name,
            input=called.input,
            options=tuple(
                InputOption(id=it["optionId"], label=it["name"]) for it in asked["options"]
            ),
        )
        return InputRequested(request=request)


def prompt_usage(usage: Json | None, model: str | None, program: str | None) -> Usage | None:
    """The protocol counts cached tokens as input and thoughts as output. Not every program does."""
    if not usage:
        return None
    prompt, output = usage.get("inputTokens"), usage.get("outputTokens")
    read, written = usage.get("cachedReadTokens"), usage.get("cachedWriteTokens")
    if prompt is not None and output is not None:
        cached = (read or 0) + (written or 0)
        beyond = usage.get("totalTokens", 0) - prompt - output
        if beyond >= cached:
            prompt, beyond = prompt + cached, beyond - cached
        if beyond > 0 or program == "gemini-cli":
            output += usage.get("thoughtTokens") or 0
    total = inclusive_usage(prompt, output, read, written, model)
    return total and total.model_copy(update={"requests": None})
