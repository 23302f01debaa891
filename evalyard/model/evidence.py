"""What an attempt leaves behind: turns, calls, changed files, spans and assertion results."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from evalyard.model.base import StoredModel
from evalyard.model.events import Loc
from evalyard.model.turn import InputFile, Turn, TurnInput
from evalyard.model.usage import Usage

CallStatus = Literal["completed", "failed", "rejected", "pending"]
Better = Literal["higher", "lower"]
Severity = Literal["gate", "soft"]
AssertionStatus = Literal["passed", "failed", "unavailable"]
HiddenTestStatus = Literal["passed", "failed", "errored", "skipped", "xfailed", "missing"]
SpanKind = Literal["model", "tool", "agent", "turn", "other"]


class TurnRecord(StoredModel):
    """One send. `index` counts from 0 through the attempt; session 0 is the main one."""

    index: int
    session: int
    input: TurnInput
    turn: Turn
    loc: Loc | None = None
    started_at: datetime
    duration_s: float
    cost_usd: float | None = None
    session_id: str | None = None
    """What the adapter had captured by the end of the turn."""
    conversation: str | None = None
    """Identifies the `converse` call, with its simulated user, that wrote the prompt."""


class ToolCall(StoredModel):
    """A tool call, paired with its result.

    Args:
        call_id: The agent's id for the call.
        name: The agent's own name for the tool.
        tool: The tool's canonical name, if it has one.
        input: The call's arguments.
        output: What the tool returned.
        status: How it ended, or `"pending"` if it has no result.
        session: The number of the session that made it.
        turn: The index of the turn that made it.
        duration_s: How long the tool ran, if that is known.
        may_have_failed: True if a failure would also have been reported as `"completed"`.
    """

    call_id: str
    name: str
    tool: str | None = None
    input: Any = None
    output: Any = None
    status: CallStatus
    session: int = 0
    turn: int = 0
    duration_s: float | None = None
    may_have_failed: bool | None = None


class FileChange(StoredModel):
    """One path of the diff. `patch` is `None` for a binary file or one over 1 MiB."""

    path: str
    change: Literal["added", "modified", "deleted"]
    patch: str | None = None


class Span(StoredModel):
    """One OpenTelemetry span of the agent's.

    Args:
        trace_id: The id of its trace.
        span_id: Its own id.
        parent_span_id: Its parent's id, or `None` for a root.
        name: The name that the agent gave it.
        start: When it began, in epoch seconds.
        end: When it ended, in epoch seconds.
        status: Its OpenTelemetry status.
        kind: What sort of work it stands for.
        attributes: Its OpenTelemetry attributes.
        turn: The index of the turn that it belongs to.
        call_id: The tool call that it is linked to.
    """

    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    name: str
    start: float
    end: float
    status: Literal["ok", "error", "unset"] = "unset"
    kind: SpanKind = "other"
    attributes: dict[str, Any] = Field(default_factory=dict)
    turn: int | None = None
    call_id: str | None = None


class HiddenTest(StoredModel):
    """One test that was run in the sandbox to grade the agent, or that should have been."""

    name: str
    status: HiddenTestStatus
    required: bool = True
    """Whether its assertion needs it to pass."""
    duration_s: float | None = None
    message: str = ""


class Artifact(StoredModel):
    """A file kept from a sandbox, as `text` or else as `base64`. One too large has neither."""

    path: str
    size: int
    text: str | None = None
    base64: str | None = None


class Material(StoredModel):
    """What a judge grades, whole. `context` is the user's prompts, and what else led up to it."""

    text: str
    is_conversation: bool = False
    context: str = ""
    files: tuple[InputFile, ...] = ()


class Judgement(StoredModel):
    """A question that a model answered, kept so that a person or another model can answer it."""

    scorer: str
    """Such as `closed_qa`, or the name of an autoevals scorer."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    material: Material
    model: str | None = None
    passed: bool = False
    """The score reached the assertion's threshold or, with none, that of `.gate()`."""


class AssertionResult(StoredModel):
    """`source` is the text of the line at `loc`. A judge fills the last four fields."""

    name: str
    named: bool = False
    """The eval gave it its name."""
    better: Better | None = None
    """Set only for a metric, whose `score` is in any unit."""
    severity: Severity
    threshold: float | None = None
    score: float | None = None
    status: AssertionStatus
    optional: bool = False
    unverified: bool = False
    detail: str = ""
    evidence: str = ""
    group_path: tuple[str, ...] = ()
    loc: Loc | None = None
    source: str = ""
    hidden_tests: tuple[HiddenTest, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    judgement: Judgement | None = None
    rationale: str | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
