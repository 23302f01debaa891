"""Google's `generateContent`."""

import json
from collections.abc import Iterator

from evalyard.adapters.converters.reading import arguments, text_of
from evalyard.model.usage import Usage
from evalyard.testing.script import ModelReply, ModelRequest
from evalyard.testing.wire.protocol import Json


def accepts(path: str) -> bool:
    return path.endswith((":generateContent", ":streamGenerateContent"))


def messages(body: Json) -> Iterator[tuple[str, str]]:
    if "systemInstruction" in body:
        yield "system", text_of(body["systemInstruction"]["parts"])
    for content in body["contents"]:
        for part in content["parts"]:
            if "functionResponse" in part:
                yield "tool", json.dumps(part["functionResponse"]["response"])
        if text := text_of(content["parts"]):
            yield content["role"].replace("model", "assistant"), text


def tools(body: Json) -> dict[str, Json]:
    return {
        function["name"]: function.get("parametersJsonSchema") or function.get("parameters", {})
        for tool in body.get("tools") or ()
        for function in tool.get("functionDeclarations", ())
    }


def response(request: ModelRequest, reply: ModelReply, usage: Usage) -> Json:
    parts: list[Json] = [{"text": reply.thinking, "thought": True}] if reply.thinking else []
    if reply.text or not reply.calls:
        parts.append({"text": reply.text})
    parts += [
        {"functionCall": {"name": call.name, "args": arguments(call.arguments)}}
        for call in reply.calls
    ]
    cached, output = usage.cache_read_tokens or 0, usage.output_tokens or 0
    prompt = (usage.input_tokens or 0) + cached
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": prompt,
            "cachedContentTokenCount": cached,
            "candidatesTokenCount": output,
            "totalTokenCount": prompt + output,
        },
    }


def stream(request: ModelRequest, response: Json) -> Iterator[str]:
    yield f"data: {json.dumps(response)}\n\n"
