"""The wire formats: how a model call is recognised, and what reply its stream adds up to."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from evalyard.gateway.messages import Json, Request

DONE: Json = {}
"""Stands for a stream's `[DONE]` marker. Compare with `is`."""

_DATA_LINE = re.compile(rb"^data: ?([^\r\n]+)", re.MULTILINE)
_ROUTE = re.compile(
    r"/(?:(?P<chat>chat/completions)|(?P<responses>responses(?:/compact)?)"
    r"|(?P<anthropic>messages)|(?P<embeddings>embeddings)|(?P<moderations>moderations)"
    r"|models/(?P<model>[^:]+):(?:(?P<gemini>(?:streamG|g)enerateContent)|(?:streamR|r)awPredict))$"
)
_STATUS_OF_ERROR = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "insufficient_quota": 429,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "overloaded_error": 529,
}


@dataclass(frozen=True)
class WireFormat:
    """One provider API, as far as the gateway must understand it."""

    name: str
    prompt_field: str
    reply_field: str
    join: Callable[[list[Json]], Json]
    """The reply that a stream's events add up to, as if it had not been streamed."""
    is_preamble: Callable[[Json], bool]
    """Whether an event says nothing yet, so that the call can still be retried unnoticed."""
    is_last: Callable[[Json], bool]


class Fault(NamedTuple):
    """Why a response is no reply, with the HTTP status that says the same."""

    status: int
    message: str
    cut: bool = False
    """Nothing is wrong but that the stream has no end."""


def format_of(request: Request) -> WireFormat | None:
    """`None` for a request that is no model call, such as one that counts tokens."""
    route = _route(request)
    if route is None or request.method != "POST":
        return None
    return next((one for name, one in FORMATS.items() if route[name]), FORMATS["anthropic"])


def model_of(request: Request) -> str | None:
    """The model that a request asks for, in its body or its path."""
    model = request.json.get("model")
    if isinstance(model, str):
        return model
    route = _route(request)
    return route["model"] if route else None


def split_url(url: str) -> tuple[str, str] | None:
    """The base URL and the path of a model call's address, or `None` for any other address."""
    route = _ROUTE.search(url.partition("?")[0])
    return (url[: route.start()], url[route.start() :]) if route else None


def _route(request: Request) -> re.Match[str] | None:
    return _ROUTE.search(request.path.partition("?")[0])


def stream_events(data: bytes) -> list[Json]:
    """The objects in a stream's `data:` lines. Raises `ValueError` for a line that is not JSON."""
    events = (
        DONE if line.strip() == b"[DONE]" else json.loads(line)
        for line in _DATA_LINE.findall(data)
        if line.strip()
    )
    return [event for event in events if isinstance(event, dict)]


def read_reply(wire: WireFormat, body: bytes, *, stream: bool) -> tuple[Json, Fault | None]:
    """As much of a successful response's reply as there is, and what is wrong with it."""
    reply: Json = {}
    cut = False
    try:
        parsed = stream_events(body) if stream else json.loads(body)
        if isinstance(parsed, list):  # Without `alt=sse`, Gemini streams one JSON array.
            reply = wire.join(parsed)
            fault = next(filter(None, map(fault_in, parsed)), None)
            if fault is None and not any(map(wire.is_last, reversed(parsed))):
                cut = True
                marker = "[DONE] marker" if wire.name == "chat" else "last event"
                raise ValueError(f"the stream ended before its {marker}")
        else:
            reply, fault = dict(parsed), fault_in(parsed)
        if fault is None:
            _check(wire, reply)
        return reply, fault
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        what = "chat completion" if wire.name == "chat" else "reply"
        text = body.decode(errors="replace")
        return reply, Fault(502, f"sent no whole {what} ({error}): {text}", cut)


def _check(wire: WireFormat, reply: Json) -> None:
    blocked = "promptFeedback" in reply
    if not blocked and not isinstance(reply.get(wire.reply_field), list):
        raise ValueError(f"it has no {wire.reply_field}")
    if wire.name == "chat" and not isinstance(reply["choices"][0]["message"], dict):
        raise ValueError("it has no message")


def fault_in(event: Json) -> Fault | None:
    """The failure that an event, or a whole body, reports under HTTP status 200."""
    choice: Json = (event.get("choices") or ({},))[0]
    error = event.get("error") or choice.get("error") or (event.get("response") or {}).get("error")
    if not error and event.get("type") in ("error", "response.failed"):
        error = event
    if not error and choice.get("finish_reason") == "error":
        error = "the finish reason is 'error'"
    if not error:
        return None
    if not isinstance(error, dict):
        return Fault(500, f"failed: {error}")
    names = [str(error[key]) for key in ("code", "type") if error.get(key)]
    statuses = (int(name) if name.isdigit() else _STATUS_OF_ERROR.get(name, 0) for name in names)
    status = next((status for status in statuses if 400 <= status < 600), 500)
    named = f" ({', '.join(names)})" if names else ""
    return Fault(status, f"failed{named}: {error.get('message') or error}")


def _latest(pieces: Iterable[Json]) -> Json:
    """Each field's last value that is not null or empty."""
    return {key: value for piece in pieces for key, value in piece.items() if value}


def _join_chat(events: list[Json]) -> Json:
    choices = [
        choice
        for event in events
        for choice in event.get("choices") or ()
        if not choice.get("index")
    ]
    reply = _latest(events)
    if choices:
        message = _join_deltas([choice.get("delta") or {} for choice in choices])
        reason = _latest(choices).get("finish_reason")
        reply["choices"] = [{"message": message, "finish_reason": reason}]
    return reply


def _join_deltas(deltas: list[Json]) -> Json:
    """Keeps fields that it does not know, since a provider may want them sent back."""
    pieces: dict[str, list[Any]] = {}
    for delta in deltas:
        for key, value in delta.items():
            if value or (key, value) == ("reasoning_content", ""):
                pieces.setdefault(key, []).append(value)
    message: Json = {"content": ""}
    for key, values in pieces.items():
        if key == "tool_calls":
            message[key] = _join_tool_calls(piece for value in values for piece in value)
        elif all(isinstance(value, str) for value in values):
            message[key] = "".join(values)
        elif any(isinstance(value, list) for value in values):
            message[key] = _join_parts(values)
        else:
            message[key] = _latest(values) if isinstance(values[0], dict) else values[-1]
    return message | {"role": "assistant"}


def _join_parts(values: list[Any]) -> list[Any]:
    """Lists such as `reasoning_details`, in which the text of one part comes in fragments."""
    parts: list[Any] = []
    for value in values:
        for part in value if isinstance(value, list) else [{"type": "text", "text": value}]:
            if parts and (field := _continued_field(parts[-1], part)):
                text = parts[-1][field] + (part.get(field) or "")
                parts[-1] = part | parts[-1] | _latest([part]) | {field: text}
            else:
                parts.append(part)
    return parts


def _continued_field(before: Any, part: Any) -> str | None:
    if not isinstance(before, dict) or not isinstance(part, dict) or before.get("signature"):
        return None
    if any(before.get(key) != part.get(key) for key in ("type", "index")):
        return None
    texts = (key for key in ("text", "summary", "thinking") if isinstance(before.get(key), str))
    return next(texts, None)


def _join_tool_calls(pieces: Iterable[Json]) -> list[Json]:
    calls: list[Json] = []
    by_index: dict[int | None, Json] = {}
    for piece in pieces:
        index = piece.get("index")
        call = by_index.get(index)
        # Some servers give every call the same index, or none, so a new id starts a call too.
        if call is None or piece.get("id") not in (None, "", call.get("id")):
            call = by_index[index] = {"function": {"name": "", "arguments": ""}}
            calls.append(call)
        call |= {key: v for key, v in piece.items() if v and key not in ("index", "function")}
        function, more = call["function"], piece.get("function") or {}
        function["name"] = function["name"] or more.get("name") or ""
        function["arguments"] += more.get("arguments") or ""
    return calls


def _chat_preamble(event: Json) -> bool:
    for choice in event.get("choices") or ():
        if choice.get("finish_reason") or _latest([choice.get("delta") or {}]).keys() - {"role"}:
            return False
    return event is not DONE


def _join_responses(events: list[Json]) -> Json:
    reply: Json = next((event["response"] for event in reversed(events) if "response" in event), {})
    if reply.get("output"):
        return dict(reply)
    # Some servers leave out of the last event what they have streamed already.
    items = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    return {**reply, "output": items}


def _join_anthropic(events: list[Json]) -> Json:
    reply: Json = {}
    blocks: dict[int, Json] = {}
    texts: dict[tuple[int, str], list[str]] = {}
    for event in events:
        match event.get("type"):
            case "message_start":
                reply = dict(event["message"])
            case "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
            case "content_block_delta":
                for key, value in event["delta"].items():
                    if key != "type" and isinstance(value, str):
                        texts.setdefault((event["index"], key), []).append(value)
            case "message_delta":
                usage = {**(reply.get("usage") or {}), **_latest([event.get("usage") or {}])}
                reply |= event["delta"] | {"usage": usage}
    for (index, key), fragments in texts.items():
        text, block = "".join(fragments), blocks[index]
        if key != "partial_json":
            block[key] = (block.get(key) or "") + text
        elif text:
            block["input"] = _json_or_text(text)
    return reply | {"content": list(blocks.values())}


def _json_or_text(text: str) -> Any:
    """A tool's input is no JSON if the model ran out of tokens in the middle of it."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _join_gemini(events: list[Json]) -> Json:
    candidates = [one for event in events for one in (event.get("candidates") or ())[:1]]
    parts: list[Json] = []
    for part in (part for one in candidates for part in one.get("content", {}).get("parts", ())):
        before = parts[-1] if parts else {}
        if "text" in part and "text" in before and part.get("thought") == before.get("thought"):
            parts[-1] = before | part | {"text": before["text"] + part["text"]}
        else:
            parts.append(part)
    candidate = _latest(candidates) | {"content": {"role": "model", "parts": parts}}
    return _latest(events) | {"candidates": [candidate] if candidates else []}


def _gemini_last(event: Json) -> bool:
    blocked = event.get("promptFeedback", {}).get("blockReason")
    return bool(blocked) or any(one.get("finishReason") for one in event.get("candidates") or ())


def _of_type(*types: str) -> Callable[[Json], bool]:
    return lambda event: event.get("type") in types


FORMATS = {
    wire.name: wire
    for wire in (
        WireFormat("chat", "messages", "choices", _join_chat, _chat_preamble, lambda e: e is DONE),
        WireFormat(
            "responses",
            "input",
            "output",
            _join_responses,
            _of_type("response.created", "response.queued", "response.in_progress", "keepalive"),
            _of_type("response.completed", "response.incomplete"),
        ),
        WireFormat(
            "anthropic",
            "messages",
            "content",
            _join_anthropic,
            _of_type("message_start", "ping"),
            _of_type("message_stop"),
        ),
        WireFormat("gemini", "contents", "candidates", _join_gemini, lambda e: False, _gemini_last),
        WireFormat("embeddings", "input", "data", _latest, lambda e: False, lambda e: True),
        WireFormat("moderations", "input", "results", _latest, lambda e: False, lambda e: True),
    )
}
