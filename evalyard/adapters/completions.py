"""A request to an OpenAI-compatible chat endpoint, with no vendor SDK."""

import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from evalyard.gateway.errors import error_for_status, retry_after_seconds
from evalyard.model.errors import AgentError, UsageError
from evalyard.runtime.secrets import clip, read_secret, remember_address
from evalyard.scoring.fields import get

if TYPE_CHECKING:
    import httpx

Json = dict[str, Any]
_DATA_LINE = re.compile(rb"^data: ?([^\r\n]+)", re.MULTILINE)


@dataclass(frozen=True)
class Endpoint:
    base_url: str
    api_key_env: str | None

    @property
    def shown(self) -> str:
        """The address without the password or query that it may have."""
        return re.sub(r"(?<=//)[^/]*@|\?.*", "", self.base_url)

    def headers(self) -> dict[str, str]:
        """Raises `UsageError` when the variable that should hold the key does not."""
        remember_address(self.base_url)
        if self.api_key_env is None:
            return {}
        key = read_secret(self.api_key_env)
        if key is None:
            raise UsageError(f"{self.api_key_env} is not set. It holds the key for {self.shown}.")
        return {"authorization": f"Bearer {key}"}

    async def complete(self, http: "httpx.AsyncClient", body: Json) -> Json:
        """One whole completion, whether or not it was streamed. Trouble raises `AgentError`."""
        import httpx

        base, mark, query = self.base_url.partition("?")
        url = f"{base.rstrip('/')}/chat/completions{mark}{query}"
        headers = {"content-type": "application/json", **self.headers()}
        try:
            response = await http.post(url, content=json.dumps(body), headers=headers)
        except httpx.RequestError as error:
            raise AgentError(f"{self.shown} gave no answer: {error!r}", retryable=True) from error
        if not response.is_success:
            raise self._refusal(response)
        try:
            return _completion(response)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            problem = f"{self.shown} sent no whole chat completion ({error})"
            raise AgentError(f"{problem}: {clip(response.text, 300)}", retryable=True) from None

    def _refusal(self, response: "httpx.Response") -> AgentError:
        status = response.status_code
        message = f"{self.shown} answered {status}: {clip(response.text, 500)}"
        if status in (401, 403) and self.api_key_env is None:
            message += " No key was sent: name its variable with api_key_env=."
        wait = retry_after_seconds(response.headers.get("retry-after"))
        return error_for_status(message, status, wait)


def _completion(response: "httpx.Response") -> Json:
    if "text/event-stream" in response.headers.get("content-type", ""):
        completion = _join(_DATA_LINE.findall(response.content))
    else:
        completion = _without_error(response.json())
    if not isinstance(completion["choices"][0]["message"], dict):
        raise ValueError("it has no message")
    return completion


def _without_error(body: Json) -> Json:
    """Gateways report a provider's failure in the body of a 200."""
    if error := body.get("error"):
        code = get(error, "code")
        message = f"The model failed: {clip(str(get(error, 'message') or error), 500)}"
        raise error_for_status(message, code if isinstance(code, int) else 500)
    return body


def _join(lines: list[bytes]) -> Json:
    """The completion that a stream's `data:` lines add up to."""
    chunks = [_without_error(json.loads(line)) for line in lines if line.strip() != b"[DONE]"]
    if len(chunks) == len(lines):
        raise ValueError("the stream ended before its [DONE] marker")
    choices = [choice for chunk in chunks for choice in (chunk.get("choices") or ())[:1]]
    if not choices:
        raise ValueError("the stream is empty")
    message = _join_deltas([choice.get("delta") or {} for choice in choices])
    return {
        "choices": [{"message": message, "finish_reason": _last(choices, "finish_reason")}],
        "model": _last(chunks, "model"),
        "usage": _last(chunks, "usage"),
    }


def _last(pieces: list[Json], key: str) -> Any:
    return next((piece[key] for piece in reversed(pieces) if piece.get(key)), None)


def _join_deltas(deltas: list[Json]) -> Json:
    message: Json = {"role": "assistant", "content": ""}
    for key in ("content", "refusal", "reasoning_content", "reasoning"):
        if text := "".join(delta.get(key) or "" for delta in deltas):
            message[key] = text
    calls: list[Json] = []
    by_index: dict[int | None, Json] = {}
    for piece in (piece for delta in deltas for piece in delta.get("tool_calls") or ()):
        index = piece.pop("index", None)
        call = by_index.get(index)
        # Some servers give every call the same index, or none, so a new id starts a call too.
        if call is None or piece.get("id") not in (None, "", call.get("id")):
            call = by_index[index] = piece | {"function": {"name": "", "arguments": ""}}
            calls.append(call)
        function = call["function"]
        function["name"] = function["name"] or get(piece, "function", "name") or ""
        function["arguments"] += get(piece, "function", "arguments") or ""
    return message | {"tool_calls": calls} if calls else message
