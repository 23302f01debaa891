"""One attempt's new verdict: today's test, run against its recorded turns."""

from typing import Any

from evalyard.authoring.replay import RecordedAgent, Recording
from evalyard.model.attempt import AttemptResult
from evalyard.results.store.sanitize import sanitize
from evalyard.scoring.turns import was_cut_short
from evalyard.tasks.phases import run_test, score
from evalyard.tasks.services import Services
from evalyard.tasks.tries import Attempt, AttemptTry

NOT_RESCORED = "Not rescored: "

_OF_THE_RECORDED_ATTEMPT = (
    *("started_at", "duration_s", "phases", "tries"),
    *("diff", "spans", "log", "user_cost_usd"),
)
_OF_ITS_AGENT = ("turns", "tool_calls", "activity", "usage", "cost_usd", "cost_partial", "masked")


async def rescore(old: AttemptResult, attempt: Attempt, services: Services) -> AttemptResult:
    """Where the record cannot decide, the result is an `infra` error that says why."""
    if old.outcome is None:
        return _unchanged(old, attempt)
    had_sandbox = attempt.experiment.settings.sandbox is not None or "sandbox" in old.phases
    if old.masked:
        return _not_rescored(old, attempt, "a credential in its turns was masked")
    if had_sandbox and attempt.eval.case.definition.setup:
        return _not_rescored(old, attempt, "its setup needs a live sandbox")
    recording = Recording(old.turns, had_sandbox=had_sandbox, errored=_broke_down(old))
    attempt.stand_in = RecordedAgent.of(old.agent, recording)
    new = await AttemptTry(attempt, services).run(run_test, score)
    if recording.gap:
        return _not_rescored(old, attempt, recording.gap)
    if recording.broke_off:
        return _unchanged(old, attempt)
    return new.model_copy(update=_fields(old, *_OF_THE_RECORDED_ATTEMPT))


def _broke_down(old: AttemptResult) -> bool:
    """It ended on an error that no change to the test would have spared it."""
    if old.error_kind == "agent" and old.turns:  # With every turn whole, it was `expect_ok`.
        return any(was_cut_short(record.turn) for record in old.turns)
    return old.error_kind not in (None, "eval") and old.error_phase != "score"


def _unchanged(old: AttemptResult, attempt: Attempt) -> AttemptResult:
    moved = {
        "run_id": attempt.key.run_id,
        "cached_from": None,
        "task_run_id": None,
        "model_calls": (),
    }
    return old.model_copy(update=moved)


def _not_rescored(old: AttemptResult, attempt: Attempt, why: str) -> AttemptResult:
    # An `infra` error, so that a comparison takes it for neither a regression nor a gain.
    error = {"outcome": "errored", "error": f"{NOT_RESCORED}{why}.", "error_kind": "infra"}
    kept = _fields(old, *_OF_THE_RECORDED_ATTEMPT, *_OF_ITS_AGENT)
    return sanitize(attempt.result(**error).model_copy(update=kept))


def _fields(result: AttemptResult, *names: str) -> dict[str, Any]:
    return {name: getattr(result, name) for name in names}
