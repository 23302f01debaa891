"""What each wire format provides."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from evalyard.model.usage import Usage
from evalyard.testing.script import ModelReply, ModelRequest

Json = dict[str, Any]


class Wire(Protocol):
    def accepts(self, path: str) -> bool: ...

    def messages(self, body: Json) -> Iterator[tuple[str, str]]: ...

    def tools(self, body: Json) -> Mapping[str, Json]: ...

    def response(self, request: ModelRequest, reply: ModelReply, usage: Usage) -> Json: ...

    def stream(self, request: ModelRequest, response: Json) -> Iterator[str]:
        """The response as server-sent events, of which the last is the end marker."""


def named_event(kind: str, **fields: Any) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def halves(text: str) -> list[str]:
    """Streamed text comes in two pieces, so that a client that does not join them is caught."""
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def openai_usage(usage: Usage, prompt: str, completion: str) -> Json:
    """OpenAI counts cached tokens in the prompt. Its two APIs name the fields differently."""
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    sent, received = (usage.input_tokens or 0) + read + written, usage.output_tokens or 0
    return {
        f"{prompt}_tokens": sent,
        f"{prompt}_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
        f"{completion}_tokens": received,
        f"{completion}_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": sent + received,
    }
