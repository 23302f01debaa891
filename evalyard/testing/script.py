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
    """The model calls a tool. A string `input` is sent as it is, valid JSON or not."""

    name: str
    input: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None
    """Left unset, each use gets a new one."""

    @property
    def arguments(self) -> str:
        return self.input if isinstance(self.input, str) else json.dumps(dict(self.input))


@dataclass(frozen=True)
class ModelReply:
    """One answer. `usage` replaces the model's own, and `cut` ends a stream before its marker."""

    text: str = ""
    calls: Sequence[ToolUse] = ()
    _: KW_ONLY
    thinking: str = ""
    usage: Usage | None = None
    cut: bool = False


@dataclass(frozen=True)
class HttpError:
    """The endpoint refuses the request, which is not billed."""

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
        return str(self.body.get("model", "scripted"))

    @property
    def text(self) -> str:
        """The latest user message."""
        return next((text for role, text in reversed(self.messages) if role == "user"), "")

    @property
    def tool_results(self) -> list[str]:
        """The output of each tool call in the conversation so far."""
        return [text for role, text in self.messages if role == "tool"]
