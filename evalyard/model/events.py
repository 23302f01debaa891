"""The standard events that every agent's output is turned into."""

from typing import Annotated, Any, Literal

from pydantic import Field

from evalyard.model.base import Given


class Loc(Given):
    """A place in the user's source. `file` is relative to the project root where it can be."""

    file: str
    line: int
    column: int | None = None


class InputOption(Given):
    id: str
    label: str | None = None


class InputRequest(Given):
    """A question that an agent puts to a person. `action` is the tool awaiting approval."""

    id: str | None = None
    prompt: str | None = None
    display: str | None = None
    action: str | None = None
    input: Any = None
    options: tuple[InputOption, ...] | None = None


class Message(Given):
    type: Literal["message"] = "message"
    role: Literal["user", "assistant"]
    text: str
    loc: Loc | None = None


class ActionCalled(Given):
    """`name` is the agent's own spelling and `tool` the canonical one."""

    type: Literal["action.called"] = "action.called"
    call_id: str
    name: str
    input: Any = None
    tool: str | None = None


class ActionResult(Given):
    type: Literal["action.result"] = "action.result"
    call_id: str
    output: Any = None
    status: Literal["completed", "failed", "rejected"]


class SubagentCalled(Given):
    type: Literal["subagent.called"] = "subagent.called"
    call_id: str
    name: str
    remote_url: str | None = None


class SubagentCompleted(Given):
    type: Literal["subagent.completed"] = "subagent.completed"
    call_id: str
    output: Any = None
    status: Literal["completed", "failed"]


class InputRequested(Given):
    type: Literal["input.requested"] = "input.requested"
    request: InputRequest


class Thinking(Given):
    type: Literal["thinking"] = "thinking"
    text: str


class Compaction(Given):
    type: Literal["compaction"] = "compaction"
    reason: str | None = None


class ErrorEvent(Given):
    type: Literal["error"] = "error"
    message: str


Event = Annotated[
    Message
    | ActionCalled
    | ActionResult
    | SubagentCalled
    | SubagentCompleted
    | InputRequested
    | Thinking
    | Compaction
    | ErrorEvent,
    Field(discriminator="type"),
]
