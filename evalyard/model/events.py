"""The standard events that every agent's output is turned into."""

from typing import Annotated, Any, Literal

from pydantic import Field

from evalyard.model.base import InputModel


class Loc(InputModel):
    """A place in the user's source. `file` is relative to the project root where it can be."""

    file: str
    line: int
    column: int | None = None


class InputOption(InputModel):
    id: str
    label: str | None = None


class InputRequest(InputModel):
    """A question that an agent puts to a person. `action` is the tool awaiting approval."""

    id: str | None = None
    prompt: str | None = None
    display: str | None = None
    action: str | None = None
    input: Any = None
    options: tuple[InputOption, ...] | None = None


class Message(InputModel):
    type: Literal["message"] = "message"
    role: Literal["user", "assistant"]
    text: str
    loc: Loc | None = None


class ActionCalled(InputModel):
    """`name` is the agent's own spelling and `tool` the canonical one."""

    type: Literal["action.called"] = "action.called"
    call_id: str
    name: str
    input: Any = None
    tool: str | None = None


class ActionResult(InputModel):
    """`duration_s` is how long the tool ran, if that is known."""

    type: Literal["action.result"] = "action.result"
    call_id: str
    output: Any = None
    status: Literal["completed", "failed", "rejected"]
    duration_s: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None


class SubagentCalled(InputModel):
    type: Literal["subagent.called"] = "subagent.called"
    call_id: str
    name: str
    remote_url: str | None = None


class SubagentCompleted(InputModel):
    type: Literal["subagent.completed"] = "subagent.completed"
    call_id: str
    output: Any = None
    status: Literal["completed", "failed"]


class InputRequested(InputModel):
    type: Literal["input.requested"] = "input.requested"
    request: InputRequest


class Thinking(InputModel):
    type: Literal["thinking"] = "thinking"
    text: str


class Compaction(InputModel):
    type: Literal["compaction"] = "compaction"
    reason: str | None = None


class ErrorEvent(InputModel):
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
