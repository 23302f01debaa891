"""A request as it is recorded and compared: what the model is told, less the bookkeeping."""

from itertools import groupby
from typing import Any

from evalyard.gateway.call import Call
from evalyard.gateway.messages import Json

_BOOKKEEPING = (
    *("metadata", "client_metadata", "prompt_cache_key", "user", "safety_identifier"),
    *("session_id", "stream_options"),
)
_PROMPT_FIELDS = ("messages", "input", "contents")
_REMINDER = "<system-reminder>"
_GEMINI_CALLS = ("functionCall", "functionResponse")


def operation_of(call: Call) -> str:
    """The last part of the path. The endpoint's own address may change between runs."""
    return call.request.path.partition("?")[0].rpartition("/")[2]


def parts_of(call: Call) -> list[Any]:
    """The request's settings, with its tools and system prompt, and then each message."""
    body = call.request.json
    field = next((name for name in _PROMPT_FIELDS if name in body), None)
    settings = {key: body[key] for key in body if key != field and key not in _BOOKKEEPING}
    for name in ("system", "tools"):
        if isinstance(settings.get(name), list):
            settings[name] = [_without(block, "cache_control") for block in settings[name]]
    prompt = body[field] if field else []
    messages = prompt if isinstance(prompt, list) else [prompt]
    return [settings, *_in_order([_message(one) for one in _without_mail(messages)])]


def is_tool_result(part: Any) -> bool:
    """Whether this message or block holds what a tool returned, in any wire format."""
    if not isinstance(part, dict):
        return False
    kind = str(part.get("type"))
    return (
        part.get("role") == "tool"
        or kind == "tool_result"
        or kind.endswith("_call_output")
        or "functionResponse" in part
    )


def _message(message: Any) -> Any:
    if not isinstance(message, dict):
        return message
    message = _without(message, "id", "cache_control")
    for key in ("content", "parts"):
        if isinstance(message.get(key), list):
            blocks = _in_order(_reminders_apart([_block(block) for block in message[key]]))
            message[key] = blocks[0]["text"] if _is_plain_text(blocks) else blocks
    return message


def _block(block: Any) -> Any:
    block = _without(block, "cache_control")
    for key in _GEMINI_CALLS:  # There, it is the client that makes up a call's id.
        if isinstance(block, dict) and key in block:
            block[key] = _without(block[key], "id")
    return block


def _reminders_apart(blocks: list[Any]) -> list[Any]:
    """Claude Code appends its reminders to whichever of several tool results came last."""
    if sum(map(is_tool_result, blocks)) < 2:
        return blocks
    reminders: list[Json] = []

    def cut(text: str) -> str:
        own, marker, rest = text.partition(_REMINDER)
        if marker:
            reminders.append({"type": "text", "text": marker + rest})
        return own.rstrip("\n")

    def cut_part(part: Any) -> Any:
        if isinstance(part, dict) and isinstance(part.get("text"), str):
            text = cut(part["text"])
            return part | {"text": text} if text else None
        return part

    for block in filter(is_tool_result, blocks):
        if isinstance(content := block.get("content"), str):
            block["content"] = cut(content)
        elif isinstance(content, list):
            block["content"] = list(filter(None, map(cut_part, content)))
    return [*blocks, *sorted(reminders, key=lambda reminder: reminder["text"])]


def _is_plain_text(blocks: list[Any]) -> bool:
    """Clients turn a string into one block of text when they put a cache marker on it."""
    return len(blocks) == 1 and isinstance(blocks[0], dict) and blocks[0].keys() == {"type", "text"}


def _without(value: Any, *keys: str) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: item for key, item in value.items() if key not in keys}


def _without_mail(messages: list[Any]) -> list[Any]:
    """Keeps only the first message from another of Codex's agents, which is a subagent's task.

    When the others arrive is a race. What they say is in the calls of the agent that wrote them.
    """
    kinds = [one.get("type") if isinstance(one, dict) else None for one in messages]
    if "agent_message" not in kinds:
        return messages
    first = kinds.index("agent_message")
    has_begun = any(
        one.get("role") == "assistant" or str(kind).endswith("_call")
        for one, kind in zip(messages[:first], kinds, strict=False)
        if isinstance(one, dict)
    )
    return [
        one
        for index, (one, kind) in enumerate(zip(messages, kinds, strict=True))
        if kind != "agent_message" or (index == first and not has_begun)
    ]


def _in_order(items: list[Any]) -> list[Any]:
    """Tools that ran side by side may end in any order."""
    ordered: list[Any] = []
    for are_results, run in groupby(items, is_tool_result):
        alike = list(run)
        ordered += sorted(alike, key=_call_id) if are_results else alike
    return ordered


def _call_id(result: Json) -> str:
    return str(result.get("tool_use_id") or result.get("tool_call_id") or result.get("call_id"))
