"""Keeps a sandbox with no network from using its model's provider as one.

Only tools that the agent itself runs are passed on, so a provider's new tool is withheld too.
"""

import re
from typing import Any

from evalyard.gateway.formats import model_of
from evalyard.gateway.messages import Json, Request

_AGENTS_OWN_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|tool_search|computer|computer_use_preview"
    r"|(bash|text_editor|computer|memory|tool_search_tool_regex|tool_search_tool_bm25)(_\d{8})?"
)
_GEMINI_TOOLS = ("functionDeclarations", "function_declarations", "computerUse", "computer_use")
_DROPPED = (
    *("mcp_servers", "container"),  # Anthropic
    *("web_search_options", "plugins", "search_parameters", "enable_search"),  # Chat completions
)
_STORED_WITH_TOOLS = ("prompt", "preset", "cachedContent", "cached_content")
_SEARCHING_MODEL = re.compile(r":online|search|sonar|compound|@preset", re.IGNORECASE)
_PROMPT_FIELDS = ("messages", "input", "contents", "system", "instructions", "systemInstruction")
_NESTED_CONTENT = ("content", "output", "parts", "source", "file", "functionResponse")
_MEDIA = ("image_url", "video_url", "audio_url", "file_url", "url", "file_data", "fileData")


class Withheld(Exception):
    """A request is not passed on. The message is for the program that made it."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def without_hosted_tools(request: Request, chosen_model: str | None) -> Request:
    """The request less web search, web fetch, code execution and remote MCP servers.

    They are left out, not refused, because Codex offers web search unasked. Raises `Withheld` for
    a request that would have the provider fetch something all the same.
    """
    if request.method != "POST":
        return request
    if not request.json:
        raise Withheld("The body must be a JSON object, and not compressed.")
    body = {key: value for key, value in request.json.items() if key not in _DROPPED}
    for model in (model_of(request), body.get("models")):
        if _SEARCHING_MODEL.search(str(model)) and str(model) not in (chosen_model or ""):
            raise Withheld(f"{model} searches the web, and this sandbox has no network.")
    for key in _STORED_WITH_TOOLS:
        if body.get(key):
            raise Withheld(f"{key} may bring hosted tools, and this sandbox has no network.")
    for key in _PROMPT_FIELDS:
        _require_inline(body.get(key))
    if isinstance(body.get("input"), list):  # Items such as `additional_tools` declare tools too.
        body["input"] = [_with_own_tools(item) for item in body["input"]]
    body = _with_own_tools(body)
    if body.get("tools") != request.json.get("tools"):
        _mend_tool_choice(body)
    return request.with_json(body)


def _with_own_tools(holder: Any) -> Any:
    if not isinstance(holder, dict) or holder.get("tools") is None:
        return holder
    tools = holder["tools"] if isinstance(holder["tools"], list) else [holder["tools"]]
    kept = (_own_part(tool) for tool in tools if isinstance(tool, dict))
    return holder | {"tools": [_with_own_tools(tool) for tool in kept if tool]}


def _own_part(tool: Json) -> Json | None:
    kind = tool.get("type")
    if kind is None and "input_schema" in tool:
        return tool
    if kind is None:  # One of Gemini's entries may hold several kinds.
        return {key: value for key, value in tool.items() if key in _GEMINI_TOOLS}
    if kind == "shell":
        environment = tool.get("environment")
        return (
            tool if isinstance(environment, dict) and environment.get("type") == "local" else None
        )
    return tool if _AGENTS_OWN_TOOL.fullmatch(str(kind)) else None


def _mend_tool_choice(body: Json) -> None:
    """A provider refuses a request that asks for a tool which it does not declare."""
    choice = body.get("tool_choice")
    if not body["tools"]:
        for key in ("tools", "tool_choice", "parallel_tool_calls"):
            body.pop(key, None)
    elif isinstance(choice, dict) and choice.get("type") not in ("auto", "any", "none"):
        is_declared = choice.get("name", "") in [tool.get("name") for tool in body["tools"]]
        if not (is_declared or _own_part(choice)):
            del body["tool_choice"]


def _require_inline(content: Any) -> None:
    """Images and documents must be in the request, or the provider would download them."""
    pending = [content]
    while pending:
        part = pending.pop()
        if isinstance(part, list):
            pending += part
        elif isinstance(part, dict):
            pending += (part[key] for key in _NESTED_CONTENT if key in part)
            if any(_is_address(part.get(key)) for key in _MEDIA):
                raise Withheld("A file must be sent inline, since this sandbox has no network.")


def _is_address(value: Any) -> bool:
    if isinstance(value, dict):
        value = value.get("url") or value.get("fileUri") or value.get("file_uri")
    return isinstance(value, str) and ":" in value[:64] and not value.startswith("data:")
