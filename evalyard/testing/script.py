"""What a scripted model is asked, and what it can be told to answer."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from evalyard.model.usage import Usage


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


@dataclass(frozen=True)
class ToolUse:
    """A step in which the model calls a tool.

    Args:
        name: The tool's name.
        input: Its arguments. A string is sent as it is, valid JSON or not.
    """

    name: str
    input: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None
    """Left unset, each use gets a new one."""

    @property
    def arguments(self) -> str:
        """The input as the text that is sent."""
        return self.input if isinstance(self.input, str) else json.dumps(dict(self.input))


@dataclass(frozen=True)
class ModelReply:
    """A step in which the model does several things.

    Args:
        text: What it says.
        calls: The tools that it calls.
        thinking: Its reasoning.
        usage: Replaces the model's own.
        cut: Ends a stream before its marker.
    """

    text: str = ""
    calls: Sequence[ToolUse] = ()
    _: KW_ONLY
    thinking: str = ""
    usage: Usage | None = None
    cut: bool = False


@dataclass(frozen=True)
class HttpError:
    """A step in which the endpoint refuses the request, and bills nothing.

    Args:
        status: The HTTP status.
        message: The error's text.
        retry_after: Seconds, for the `Retry-After` header.
    """

    status: int
    message: str = "The script refuses this request."
    retry_after: float | None = None


Step = str | ToolUse | ModelReply | HttpError


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """A request as it came (`path`, `headers` in lower case, `body`), and its gist."""

    path: str
    headers: Mapping[str, str]
    body: Mapping[str, Any]
    messages: Sequence[tuple[str, str]]
    """Each role (`system`, `user`, `assistant`, `tool`) with its text, in any wire format."""
    tools: Mapping[str, Mapping[str, Any]]
    """The tools on offer: each name with the JSON Schema of its input."""

    @property
    def model(self) -> str:
        """The model that was asked for."""
        return str(self.body.get("model", "scripted"))

    @property
    def text(self) -> str:
        """The latest user message."""
        return next((text for role, text in reversed(self.messages) if role == "user"), "")

    @property
    def tool_results(self) -> list[str]:
        """The output of each tool call in the conversation so far."""
        return [text for role, text in self.messages if role == "tool"]
