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
    """One answer that a request offers: its `id`, and a `label` for people."""

    id: str
    label: str | None = None


class InputRequest(InputModel):
    """A question that an agent puts to a person.

    Args:
        id: What the answer refers to.
        prompt: The question.
        display: What to show beside the question.
        action: The tool that awaits approval.
        input: That tool's input.
        options: The answers on offer.
    """

    id: str | None = None
    prompt: str | None = None
    display: str | None = None
    action: str | None = None
    input: Any = None
    options: tuple[InputOption, ...] | None = None


class Message(InputModel):
    """The user or the assistant said something.

    Args:
        role: Who said it.
        text: What was said.
        loc: The line of the eval that sent it. Evalyard fills this in.
    """

    type: Literal["message"] = "message"
    role: Literal["user", "assistant"]
    text: str
    loc: Loc | None = None


class ActionCalled(InputModel):
    """The agent called a tool.

    Args:
        call_id: Pairs the call with its `ActionResult`.
        name: The agent's own name for the tool.
        input: The call's arguments.
        tool: The tool's canonical name, such as `"shell"`.
    """

    type: Literal["action.called"] = "action.called"
    call_id: str
    name: str
    input: Any = None
    tool: str | None = None


class ActionResult(InputModel):
    """A tool call ended.

    Args:
        call_id: That of its `ActionCalled`.
        output: What the tool returned.
        status: How it ended. `"rejected"` means that it was refused approval.
        duration_s: How long the tool ran, if that is known.
        may_have_failed: True if a failure would also have been reported as `"completed"`.
    """

    type: Literal["action.result"] = "action.result"
    call_id: str
    output: Any = None
    status: Literal["completed", "failed", "rejected"]
    duration_s: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    may_have_failed: bool | None = None


class SubagentCalled(InputModel):
    """The agent handed work to another agent.

    Args:
        call_id: Pairs the call with its `SubagentCompleted`.
        name: The subagent's name.
        remote_url: Its address, if it is a service.
    """

    type: Literal["subagent.called"] = "subagent.called"
    call_id: str
    name: str
    remote_url: str | None = None


class SubagentCompleted(InputModel):
    """A subagent's work ended.

    Args:
        call_id: That of its `SubagentCalled`.
        output: What the subagent returned.
        status: How it ended.
    """

    type: Literal["subagent.completed"] = "subagent.completed"
    call_id: str
    output: Any = None
    status: Literal["completed", "failed"]


class InputRequested(InputModel):
    """The agent paused to put a `request` to a person. Its turn is `waiting`."""

    type: Literal["input.requested"] = "input.requested"
    request: InputRequest


class Thinking(InputModel):
    """The model reasoned. Its `text` is no part of the reply."""

    type: Literal["thinking"] = "thinking"
    text: str


class Compaction(InputModel):
    """The agent shortened its context, for the `reason` that it gives."""

    type: Literal["compaction"] = "compaction"
    reason: str | None = None


class ErrorEvent(InputModel):
    """The agent reported an error, with this `message`."""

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
