"""The result of one attempt, as stored and as handed to reporters."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import Field

from evalyard.model.base import StoredModel
from evalyard.model.command import CommandRecord
from evalyard.model.evidence import AssertionResult, FileChange, Span, ToolCall, TurnRecord
from evalyard.model.model_call import ModelCall
from evalyard.model.usage import Usage, sum_known

Outcome = Literal["passed", "failed", "errored", "skipped"]
StopReason = Literal["early_exit", "interrupted", "budget", "halted", "eliminated"]
ErrorKind = Literal["infra", "timeout", "agent", "eval"]
Purpose = Literal["planned", "confirm", "base", "probe"]
Phase = Literal["sandbox", "setup", "test", "score", "cleanup"]


class AttemptKey(NamedTuple):
    run_id: str
    experiment: str
    eval_id: str
    attempt: int


class Retry(StoredModel):
    """A try that was given up for a fresh one."""

    reason: str
    cost_usd: float | None = None


class AttemptResult(StoredModel):
    """It has an `outcome` or, if it was cancelled or never started, a `stop_reason`."""

    run_id: str
    experiment: str
    eval_id: str
    attempt: int
    purpose: Purpose = "planned"

    outcome: Outcome | None = None
    stop_reason: StopReason | None = None
    scored_only: bool = False
    """It passed with no gate and no threshold, so it is left out of pass rates."""
    skip_reason: str | None = None
    error: str | None = None
    error_kind: ErrorKind | None = None
    error_phase: Phase | None = None
    traceback: str | None = None
    failure_class: Literal["model", "infra", "timeout"] | None = None
    failure_reason: str | None = None

    started_at: datetime | None = None
    duration_s: float | None = None
    phases: dict[Phase, float] = Field(default_factory=dict)

    agent: str
    model: str | None = None
    usage: Usage = Field(default_factory=Usage)
    cost_usd: float | None = None
    """The agent's cost in the last try; `cost_partial` if some turn's is unknown."""
    cost_partial: bool = False
    judge_cost_usd: float | None = None
    user_cost_usd: float | None = None
    """What simulated users cost."""
    tries: tuple[Retry, ...] = ()

    timeout_override: float | None = None
    """The `--timeout` that it ran under."""
    cached_from: str | None = None
    task_run_id: str | None = None
    fingerprint: str = ""
    eval_hash: str = ""
    """Of the eval's source and row alone: equal while the eval is unchanged."""
    row_hash: str | None = None
    inputs: dict[str, str] = Field(default_factory=dict)
    """The digest of each project file that the attempt read, by relative path."""
    eval_file: str = ""
    description: str | None = None
    tags: tuple[str, ...] = ()
    metadata: dict[str, Any] = Field(default_factory=dict)
    row: Any = None
    """The eval's row of data, if it has one."""

    assertions: tuple[AssertionResult, ...] = ()
    turns: tuple[TurnRecord, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    diff: tuple[FileChange, ...] | None = None
    """`None` when there was no sandbox or the capture failed."""
    spans: tuple[Span, ...] = ()
    model_calls: tuple[ModelCall, ...] = ()
    """The calls that it made through the gateway, in all its tries. A copy has none."""
    commands: tuple[CommandRecord, ...] = ()
    """Those that the eval's setup and test ran in the sandbox, as they ended."""
    activity: dict[str, Any] = Field(default_factory=dict)
    log: tuple[str, ...] = ()
    diagnostics: tuple[str, ...] = ()
    masked: bool = False
    """A credential in its turns was masked, so they are not exactly what was said."""

    @property
    def key(self) -> AttemptKey:
        return AttemptKey(self.run_id, self.experiment, self.eval_id, self.attempt)

    @property
    def retries(self) -> int:
        return len(self.tries)

    @property
    def last_try_usd(self) -> float | None:
        return sum_known((self.cost_usd, self.judge_cost_usd, self.user_cost_usd))

    @property
    def spent_usd(self) -> float | None:
        """Everything that this attempt is known to have cost, judges and retries included."""
        return sum_known((self.last_try_usd, *(retry.cost_usd for retry in self.tries)))
