"""A chat completions stream reports usage only when asked, so the gateway asks for its caller."""

import re
from collections.abc import AsyncIterator

from evalyard.gateway.call import Call
from evalyard.gateway.messages import Request, Response

_ONLY_USAGE = re.compile(
    rb'^data:(?=.*"choices": *(?:\[ *\]|null))(?=.*"usage": *\{).*\n', re.MULTILINE
)


def asking_for_usage(call: Call) -> Request | None:
    """The call's request with `include_usage`, or `None` if it needs no change."""
    if call.format is None or call.format.name != "chat" or not call.request.json.get("stream"):
        return None
    options = call.request.json.get("stream_options") or {}
    if not isinstance(options, dict) or options.get("include_usage"):
        return None
    asked = {"stream_options": options | {"include_usage": True}}
    return call.request.with_json(call.request.json | asked)


def refuses_to_be_asked(response: Response) -> bool:
    return response.status in (400, 422) and b"stream_options" in (response.body or b"")


def without_usage(response: Response) -> Response:
    """Leaves out the chunk that has no choices, which the caller does not expect."""
    if not response.is_stream:
        return response
    return Response(response.status, response.headers, _filtered(response.chunks), response.aclose)


async def _filtered(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    rest = b""
    async for chunk in chunks:
        lines, newline, rest = (rest + chunk).rpartition(b"\n")
        if kept := _ONLY_USAGE.sub(b"", lines + newline):
            yield kept
    if rest:
        yield rest
