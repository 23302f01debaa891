"""Attempts as ATIF, the trajectory format that Harbor and its tools read."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from evalyard.model.attempt import AttemptResult
from evalyard.model.events import (
    ActionCalled,
    ActionResult,
    Event,
    Message,
    SubagentCalled,
    SubagentCompleted,
    Thinking,
)
from evalyard.model.evidence import TurnRecord
from evalyard.model.run import RunSettings
from evalyard.model.usage import Usage, sum_known, total_usage

ATIF_VERSION = "ATIF-v1.7"
Json = dict[str, Any]
_ABOUT = {"run_id", "experiment", "eval_id", "attempt", "purpose", "outcome", "error"}


def trajectories(result: AttemptResult, settings: RunSettings) -> list[Json]:
    """One for each session that had a turn, since sessions share no context."""
    sessions = sorted({record.session for record in result.turns})
    return [_trajectory(result, settings, session) for session in sessions]


def _trajectory(result: AttemptResult, settings: RunSettings, session: int) -> Json:
    records = [record for record in result.turns if record.session == session]
    steps = _Steps(records).steps
    costs = [record.cost_usd for record in records]
    totals = _metrics(
        total_usage(record.turn.usage for record in records),
        None if None in costs else sum_known(costs),
    )
    scores = [{"name": a.name, "status": a.status, "score": a.score} for a in result.assertions]
    return {
        "schema_version": ATIF_VERSION,
        "session_id": "/".join(map(str, (*result.key, session))),
        "agent": _known(
            name=result.agent, version=settings.revision or "unknown", model_name=result.model
        ),
        "steps": [step.as_json(number) for number, step in enumerate(steps, 1)],
        "final_metrics": {f"total_{name}": value for name, value in totals.items()}
        | {"total_steps": len(steps)},
        "extra": result.model_dump(include=_ABOUT) | {"session": session, "assertions": scores},
    }


@dataclass
class _Step:
    source: str
    message: str = ""
    timestamp: str | None = None
    thoughts: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    results: list[Json] = field(default_factory=list)
    metrics: Json | None = None
    extra: Json | None = None

    def as_json(self, number: int) -> Json:
        return _known(
            step_id=number,
            timestamp=self.timestamp,
            source=self.source,
            message=self.message,
            reasoning_content="\n".join(self.thoughts) or None,
            tool_calls=self.calls or None,
            observation={"results": self.results} if self.results else None,
            metrics=self.metrics or None,
            extra=self.extra or None,
        )


class _Steps:
    """Folds events into steps. An agent's step is thinking, a message, calls and their results."""

    def __init__(self, records: Iterable[TurnRecord]) -> None:
        self.steps: list[_Step] = []
        self._callers: dict[str, list[_Step]] = {}
        for record in records:
            self._add_turn(record)

    def _add_turn(self, record: TurnRecord) -> None:
        start = len(self.steps)
        attached = record.input.model_dump(mode="json", exclude={"text"}, exclude_none=True)
        began = record.started_at.isoformat()
        self.steps.append(_Step("user", record.input.text, began, extra=attached))
        for event in record.turn.events:
            self._add(event)
        spoken = [step for step in self.steps[start:] if step.source == "agent"]
        last = spoken[-1] if spoken else self._agent_step()
        last.metrics = _metrics(record.turn.usage or Usage(), record.cost_usd)
        last.extra = {"status": record.turn.status} | _known(data=record.turn.data)

    def _add(self, event: Event) -> None:
        match event:
            case Message(role="user"):
                self.steps.append(_Step("user", event.text))
            case Message():
                self._agent_step().message = event.text
            case Thinking():
                self._agent_step().thoughts.append(event.text)
            case ActionCalled() | SubagentCalled():
                self._add_call(event)
            case ActionResult() | SubagentCompleted():
                self._add_result(event)
            case _:
                details = event.model_dump(mode="json", exclude_none=True)
                self.steps.append(
                    _Step("system", details.get("message", event.type), extra=details)
                )

    def _add_call(self, event: ActionCalled | SubagentCalled) -> None:
        given = event.input if isinstance(event, ActionCalled) else None
        arguments = given if isinstance(given, dict) else _known(input=given)
        step = self._agent_step(calling=True)
        step.calls.append(
            {"tool_call_id": event.call_id, "function_name": event.name, "arguments": arguments}
        )
        self._callers.setdefault(event.call_id, []).append(step)

    def _add_result(self, event: ActionResult | SubagentCompleted) -> None:
        """ATIF wants a result on the step of its call, even when it came in a later turn."""
        output = event.output
        if not isinstance(output, str | None):
            output = json.dumps(output, ensure_ascii=False)
        result = _known(content=output, extra={"status": event.status})
        if callers := self._callers.get(event.call_id):
            callers.pop().results.append({"source_call_id": event.call_id, **result})
        else:
            self._agent_step(calling=True).results.append(result)

    def _agent_step(self, calling: bool = False) -> _Step:
        """The last step if what comes next can still go on it in order, or else a new one."""
        last = self.steps[-1]
        closed = last.results or (not calling and (last.message or last.calls))
        if last.source != "agent" or closed:
            self.steps.append(_Step("agent"))
        return self.steps[-1]


def _metrics(usage: Usage, cost: float | None) -> Json:
    """ATIF's prompt count includes cached tokens, which Evalyard keeps apart."""
    prompt = sum_known((usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens))
    return _known(
        prompt_tokens=prompt,
        completion_tokens=usage.output_tokens,
        cached_tokens=usage.cache_read_tokens,
        cost_usd=cost,
    )


def _known(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value is not None}
