"""The Claude Agent SDK's messages. As dicts, they are Claude Code's `stream-json` lines."""

from collections.abc import Iterable, Iterator
from typing import Any

from evalyard.adapters.converters.anthropic import content_events
from evalyard.adapters.converters.claude_usage import turn_usage
from evalyard.adapters.converters.statuses import cut_short
from evalyard.adapters.converters.turns import approval, ended, whole_turn
from evalyard.gateway.errors import error_for_status
from evalyard.model.errors import AgentError
from evalyard.model.events import (
    ActionCalled,
    ActionResult,
    Compaction,
    Event,
    SubagentCalled,
    SubagentCompleted,
)
from evalyard.model.turn import Turn
from evalyard.runtime.fields import first, get
from evalyard.scoring.tool_names import CODING_TOOLS, normalize_tool_name

_SYNTHETIC = "<synthetic>"


def from_claude_sdk_messages(messages: Iterable[Any], *, partial: bool = False) -> Turn:
    """Makes a `Turn` from the Claude Agent SDK's stream.

    An API error raises `AgentError`, and so does a stream with no result.

    Args:
        messages: Those of one turn, up to and including its result.
        partial: Raises for neither: the turn is `failed`, and holds what has happened so far.
    """
    messages = list(messages)
    results = [message for message in messages if _is_result(message)]
    last = results[-1] if results else None
    trouble = trouble_of(last)
    if trouble and not partial:
        raise trouble
    stream = _MessageStream(results)
    events = [event for message in messages for event in stream.events(message)]
    if deferred := get(last, "deferred_tool_use"):
        events.append(approval(get(deferred, "id"), get(deferred, "name"), get(deferred, "input")))
    turn = whole_turn(
        events,
        turn_usage(messages, results),
        data=get(last, "structured_output"),
        failure=str(trouble) if trouble else _failure(last),
    )
    return turn.model_copy(update={"events_complete": False}) if trouble else turn


def _is_result(message: Any) -> bool:
    return get(message, "type") == "result" or get(message, "num_turns") is not None


def trouble_of(result: Any) -> AgentError | None:
    if result is None:
        return AgentError("Claude's stream ended without a result message.", retryable=True)
    status = get(result, "api_error_status")
    if get(result, "is_error") and (status or get(result, "terminal_reason") == "api_error"):
        message = f"Claude's model request failed: {get(result, 'result')}"
        if status is None:  # The connection failed, or there was no key to send.
            return AgentError(message, retryable="API Error" in message)
        return error_for_status(message, status)
    return None


def _failure(result: Any) -> str | None:
    subtype = get(result, "subtype") or "success"
    if not get(result, "is_error") and subtype == "success":
        return cut_short(get(result, "stop_reason"))
    detail = "; ".join(get(result, "errors") or ()) or get(result, "result")
    return f"{subtype}: {detail}" if detail else subtype


class _MessageStream:
    """Reads messages in order, and remembers which calls started subagents."""

    def __init__(self, results: list[Any]) -> None:
        denials = (one for result in results for one in get(result, "permission_denials") or ())
        self._denied = {get(denial, "tool_use_id") for denial in denials}
        self._subagents: set[str] = set()
        self._in_background: set[str] = set()

    def events(self, message: Any) -> Iterator[Event]:
        body = get(message, "message") or message
        if get(message, "subtype"):
            yield from self._system(get(message, "data") or message)
        elif get(body, "content") and get(body, "model") != _SYNTHETIC:
            is_assistant = get(message, "type") == "assistant" or get(body, "model")
            # What a subagent says goes to its parent, never to the user.
            is_reply = is_assistant and not get(message, "parent_tool_use_id")
            for event in content_events(get(body, "content")):
                if isinstance(event, ActionCalled):
                    yield from self._call(event)
                elif isinstance(event, ActionResult):
                    yield from self._result(event)
                elif is_reply:
                    yield event

    def _system(self, message: Any) -> Iterator[Event]:
        call_id = get(message, "tool_use_id")
        match get(message, "subtype"):
            case "compact_boundary":
                yield Compaction(reason=get(message, "compact_metadata", "trigger"))
            case "task_started" if get(message, "is_backgrounded"):
                self._in_background.add(call_id)
            case "task_notification" if call_id in self._subagents & self._in_background:
                done = get(message, "status") == "completed"
                yield self._completed(call_id, get(message, "summary"), done)

    def _call(self, call: ActionCalled) -> Iterator[Event]:
        if call.name == "Skill":
            skill = {"skill": first(call.input, "skill", "command")}
            yield ActionCalled(call_id=call.call_id, name="load_skill", input=skill)
        elif call.name in ("Agent", "Task"):
            self._subagents.add(call.call_id)
            yield call.model_copy(update={"tool": "agent_task"})
            name = get(call.input, "subagent_type") or "general-purpose"
            yield SubagentCalled(call_id=call.call_id, name=name)
        else:
            yield call.model_copy(update={"tool": normalize_tool_name(call.name, CODING_TOOLS)})

    def _result(self, result: ActionResult) -> Iterator[Event]:
        if result.call_id in self._denied:
            yield result.model_copy(update={"status": "rejected"})
            return
        # The result of a background subagent's call says only that it has started.
        if result.call_id in self._subagents - self._in_background:
            yield self._completed(result.call_id, result.output, result.status == "completed")
        yield result

    def _completed(self, call_id: str, output: Any, done: bool) -> SubagentCompleted:
        self._subagents.remove(call_id)
        return SubagentCompleted(call_id=call_id, output=output, status=ended(not done))
