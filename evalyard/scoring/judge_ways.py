"""The ways to get a structured answer from a model, and how to read it.

autoevals always forces a tool call. Some models refuse that, and some servers ignore it.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args

from evalyard.gateway.messages import Json
from evalyard.gateway.responses_api import responses_body
from evalyard.scoring.display import as_text

Method = Literal["forced call", "JSON schema", "offered call", "plain JSON"]
CHAT, RESPONSES = "/chat/completions", "/responses"

_PREFERS_RESPONSES = re.compile(r"gpt-[5-9]")
_REASONING = re.compile(r".*</think(?:ing)?>", re.DOTALL)
_OBJECT_START = re.compile(r'\{\s*"')
_AS_JSON = """

There is no function to call here. Reply with its arguments alone, as one JSON object that fits \
this schema: {schema}"""
_NOT_FOR_THE_PROVIDER = ("use_responses_api", "tools", "tool_choice")


class Way(NamedTuple):
    path: str
    method: Method


def ways(model: str, responses: bool) -> list[Way]:
    """All of them, the likeliest first."""
    paths = (RESPONSES, CHAT) if responses or _PREFERS_RESPONSES.match(model) else (CHAT, RESPONSES)
    return [Way(path, method) for path in paths for method in get_args(Method)]


def request_in(way: Way, asked: Json) -> Json:
    """The body for this way, of a chat completions request that forces its one tool."""
    if not asked.get("tools"):
        return asked if way.path == CHAT else _for_responses(asked)
    body = {key: value for key, value in asked.items() if key not in _NOT_FOR_THE_PROVIDER}
    function = asked["tools"][0]["function"]
    if way.method == "forced call":
        forced = {"type": "function", "function": {"name": function["name"]}}
        body |= {"tools": asked["tools"], "tool_choice": forced}
    elif way.method == "offered call":
        body["tools"] = asked["tools"]
    else:
        schema = function["parameters"]
        *earlier, last = body["messages"]
        body["messages"] = [*earlier, _with_text(last, _AS_JSON.format(schema=as_text(schema)))]
        if way.method == "JSON schema":
            described = {"name": function["name"], "schema": _closed(schema), "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
    return body if way.path == CHAT else _for_responses(body)


def _for_responses(chat: Json) -> Json:
    body = responses_body(chat)
    del body["include"]  # No reasoning is sent back.
    return body


def _with_text(message: Json, text: str) -> Json:
    content = message["content"]
    more = text if isinstance(content, str) else [{"type": "text", "text": text}]
    return message | {"content": content + more}


def _closed(schema: Any) -> Any:
    """Strict mode wants every object to forbid other properties."""
    if not isinstance(schema, dict):
        return schema
    closed = {key: _closed(value) for key, value in schema.items()}
    return closed | {"additionalProperties": False} if schema.get("type") == "object" else closed


class Said(NamedTuple):
    """A model's reply: its text, and the arguments of each tool call."""

    text: str
    calls: list[str]

    def __str__(self) -> str:
        return " ".join([self.text, *self.calls]).strip()

    def answers(self) -> list[Json]:
        """The objects in its calls. Text counts only if an object stands at its end, on new lines.

        An object in the middle of a sentence may be the agent's, which the judge is quoting.
        """
        if called := [found for call in self.calls for found, _, _ in _objects(call)]:
            return called
        text = _REASONING.sub("", self.text, count=1) if "</think" in self.text else self.text
        found = list(_objects(text))
        if not found:
            return []
        before, after = text[: found[-1][1]].rstrip(" \t"), text[found[-1][2] :]
        stands_alone = not before or before.endswith(("\n", "}", "```", "```json"))
        return [one for one, _, _ in found] if stands_alone and not after.strip("` \r\n") else []


def said_in(way: Way, reply: Json) -> Said:
    if way.path == CHAT:
        message = reply["choices"][0]["message"]
        calls = [call["function"]["arguments"] for call in message.get("tool_calls") or ()]
        parts = message.get("content") or message.get("refusal") or ""
    else:
        items = reply["output"]
        calls = [item["arguments"] for item in items if item["type"] == "function_call"]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    if not isinstance(parts, str):
        parts = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    return Said(parts, [as_text(call) for call in calls])


def _objects(text: str) -> Iterator[tuple[Json, int, int]]:
    """Each outermost JSON object, with where it starts and ends."""
    decoder, at = json.JSONDecoder(strict=False, object_pairs_hook=_with_every_choice), 0
    while start := _OBJECT_START.search(text, at):
        try:
            found, at = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            at = max(error.pos, start.end())
            continue
        yield found, start.start(), at


def _with_every_choice(pairs: list[tuple[str, Any]]) -> Json:
    """Of a key that is given twice, JSON would keep only the last value."""
    choices = [value for key, value in pairs if key == "choice"]
    if any(choice != choices[0] for choice in choices):
        return dict(pairs) | {"choice": choices}
    return dict(pairs)


def listed_choice(choice: Any, choices: list[str]) -> str | None:
    """The choice as the scorer spells it: `4` may come as a number, and `Y` as `y` or `yes`."""
    if isinstance(choice, float) and choice.is_integer():
        choice = int(choice)
    spelt = as_text(choice).strip()
    if spelt in choices:
        return spelt
    wanted = _plain(spelt)
    alike = [one for one in choices if _plain(one) == wanted]
    return alike[0] if len(alike) == 1 else None


def _plain(choice: str) -> str:
    word = choice.casefold().strip("().\"' ")
    return {"yes": "y", "no": "n", "true": "y", "false": "n"}.get(word, word)
