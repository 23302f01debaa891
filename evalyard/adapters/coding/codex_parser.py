"""Reads one turn of Codex.

What `codex exec --json` prints leaves out subagents' actions and tokens, compactions, calls that
could not start and the size of each request. So the turn is read from the rollout files, and from
the stream only where they are missing.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from evalyard.adapters.coding.codex_items import item_events, skill_load
from evalyard.adapters.coding.transcript import Json, Reading, read_json_lines, status_of
from evalyard.adapters.converters.reading import arguments, text_of
from evalyard.gateway.errors import error_for_status
from evalyard.gateway.tokens import combined, inclusive_usage
from evalyard.model.errors import AgentError
from evalyard.model.events import (
    ActionCalled,
    ActionResult,
    ErrorEvent,
    Event,
    Message,
    SubagentCalled,
    SubagentCompleted,
)
from evalyard.model.turn import Turn
from evalyard.model.usage import Usage
from evalyard.scoring.tool_names import CODING_TOOLS, normalize_tool_name

# Lines that hold no action, or repeat an item.
_BOOKKEEPING = {
    *("session_meta", "turn_context", "world_state", "inter_agent_communication_metadata"),
    *("task_started", "thread_settings_applied", "token_count", "compacted", "additional_tools"),
    *("agent_message", "reasoning", "compaction", "web_search_call"),
    *("tool_search_call", "tool_search_output"),
}
# A call to one of these leaves an item unless it could not start.
_WITH_ITEM = re.compile("apply_patch|exec_command|view_image|spawn_agent|mcp__")
_GAVE_UP = re.compile("context window|max_output_tokens")
_STATUS = re.compile(r"status:? (\d{3})")
_TRANSIENT = re.compile(
    "high demand|at capacity|connection|disconnected|timed out|rate.limit|overloaded", re.IGNORECASE
)


def parse_codex(stdout: str, rollouts: Mapping[str, Sequence[str]]) -> Reading:
    """`rollouts` has the lines that each thread added in this turn, by thread id."""
    stream = _CodexStream()
    understood = read_json_lines(stdout.split("\n"), stream.read)
    threads = [_Thread(id, id == stream.thread, lines) for id, lines in rollouts.items()]
    if any(thread.is_root and thread.items for thread in threads):
        events = _in_order(threads)
        understood &= all(thread.understood for thread in threads)
    else:
        events, understood = stream.events(), False
    if stream.failure:
        events.append(ErrorEvent(message=stream.failure))
    requests = [request for thread in threads for request in thread.requests]
    turn = Turn(
        status="completed" if stream.finished and not stream.failure else "failed",
        events=tuple(events),
        usage=combined(requests),
        events_complete=understood and stream.finished,
    )
    return Reading(turn, stream.finished, _trouble(stream.failure), stream.thread)


class _CodexStream:
    def __init__(self) -> None:
        self.thread: str | None = None
        self.finished = False
        self.failure: str | None = None
        self._items: dict[str, list[Event]] = {}

    def events(self) -> list[Event]:
        return [event for events in self._items.values() for event in events]

    def read(self, line: Json) -> None:
        match line["type"]:
            case "thread.started":
                self.thread = line["thread_id"]
            case "item.started" | "item.updated" | "item.completed":
                if line["item"]["type"] not in ("collab_tool_call", "todo_list"):
                    self._items[line["item"]["id"]] = item_events(line["item"])
            case "turn.completed":
                self.finished = True
            case "turn.failed":
                self.finished, self.failure = True, line["error"]["message"]
            case "turn.started" | "error":  # An `error` is also printed for each retry.
                pass
            case unknown:
                raise KeyError(unknown)


class _Thread:
    """The events of one rollout, each with its time in milliseconds."""

    def __init__(self, id: str, is_root: bool, lines: Iterable[str]) -> None:
        self.id, self.is_root = id, is_root
        self.events: list[tuple[float, Event]] = []
        self.requests: list[Usage | None] = []
        self.items: set[str] = set()
        self._calls: dict[str, tuple[float, Json]] = {}
        self._outputs: dict[str, tuple[float, str]] = {}
        self._ended = False
        self.understood = read_json_lines(lines, self._read)
        for call_id, (time, call) in self._calls.items():
            if call_id not in self.items:
                self._add_call_without_item(time, call)

    def _read(self, line: Json) -> None:
        payload = line["payload"]
        time = datetime.fromisoformat(line["timestamp"]).timestamp() * 1000
        if payload.get("thread_id", self.id) != self.id:
            return  # A fork starts with a copy of its parent's history.
        match payload.get("type", line["type"]):
            case "item_completed":
                self._add_item(payload, time)
            case "token_usage_record":
                self.requests.append(_usage(payload["usage"], payload.get("model")))
            case "function_call" | "custom_tool_call":
                self._calls[payload["call_id"]] = time, payload | {"name": payload["name"]}
            case "function_call_output" | "custom_tool_call_output":
                self._outputs[payload["call_id"]] = time, text_of(payload["output"])
            case "message":
                named = re.match(r"<skill>\n<name>(.+)</name>", text_of(payload["content"]))
                if named and self.is_root and payload["role"] == "user":
                    self.events += ((time, it) for it in skill_load(payload["id"], named[1]))
            case "task_complete" | "turn_aborted":
                self._end(payload, time)
            case "task_started":
                self._ended = False
            case unknown if unknown not in _BOOKKEEPING:
                raise KeyError(unknown)

    def _add_item(self, payload: Json, time: float) -> None:
        item = payload["item"]
        if self._ended:  # A command that was left running, and killed as Codex exited.
            item = item | {"status": "in_progress"}
        for index, event in enumerate(item_events(item)):
            if self.is_root or not isinstance(event, Message):
                moment = payload.get("completed_at_ms" if index else "started_at_ms")
                self.events.append((float(moment or time), event))
        self.items.add(item["id"])

    def _end(self, payload: Json, time: float) -> None:
        self._ended = True
        if not self.is_root and payload.get("turn_id") != payload.get("root_turn_id"):
            done = payload["type"] == "task_complete" and not payload.get("error")
            output = payload.get("error") or payload.get("last_agent_message")
            status = status_of(failed=not done)
            self.events.append(
                (time, SubagentCompleted(call_id=self.id, output=output, status=status))
            )

    def _add_call_without_item(self, time: float, call: Json) -> None:
        call_id, name = call["call_id"], call["name"]
        if str(call.get("namespace")).startswith("mcp__"):
            name = f"{call['namespace']}__{name}"
        ended, output = self._outputs.get(call_id, (time, None))
        is_script = name == "exec"  # JavaScript that calls other tools, each of which is an item.
        if is_script and output and not output.startswith("Script failed"):
            return
        tool = (
            None
            if is_script
            else normalize_tool_name(name, CODING_TOOLS | {"exec_command": "shell"})
        )
        input = call["input"] if "input" in call else arguments(call.get("arguments"))
        self.events.append((time, ActionCalled(call_id=call_id, name=name, tool=tool, input=input)))
        if output is not None and "Process running with session ID" not in output:
            failed = _WITH_ITEM.match(name) or output.startswith(("Script failed", "unsupported"))
            status = status_of(failed=failed)
            self.events.append((ended, ActionResult(call_id=call_id, output=output, status=status)))


def _in_order(threads: Iterable[_Thread]) -> list[Event]:
    timed = sorted((it for thread in threads for it in thread.events), key=lambda it: it[0])
    events: list[Event] = []
    running: set[str] = set()
    for _, event in timed:
        if isinstance(event, SubagentCalled):
            running.add(event.call_id)
        elif isinstance(event, SubagentCompleted):
            if event.call_id not in running:  # It was given a further task.
                continue
            running.remove(event.call_id)
        events.append(event)
    return events


def _usage(usage: Json, model: str | None) -> Usage | None:
    cached = usage["cached_input_tokens"], usage.get("cache_write_input_tokens")
    return inclusive_usage(usage["input_tokens"], usage["output_tokens"], *cached, model)


def _trouble(failure: str | None) -> AgentError | None:
    """Codex gives the cause of a failed turn only as text."""
    if failure is None or _GAVE_UP.search(failure):
        return None
    message = f"Codex could not use its model: {failure}"
    if status := _STATUS.search(failure):
        return error_for_status(message, int(status[1]))
    return AgentError(message, retryable=bool(_TRANSIENT.search(failure)))
