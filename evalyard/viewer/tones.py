"""The one word by which an attempt, an assertion or a change is named and coloured."""

from collections.abc import Iterable

from evalyard.model.attempt import AttemptResult
from evalyard.model.comparison import Comparison
from evalyard.model.evidence import AssertionResult
from evalyard.model.summary import ExperimentSummary
from evalyard.reporters.failure import culprits

ATTEMPT_STATES = ("passed", "failed", "errored", "skipped", "scored_only", "stopped")
STATE_SQL = "case when scored_only then 'scored_only' else coalesce(outcome, 'stopped') end"
_BY_GRAVITY = ("failed", "unavailable", "below_threshold", "passed", "scored_only")


def state(result: AttemptResult) -> str:
    return "scored_only" if result.scored_only else result.outcome or "stopped"


def tone(check: AssertionResult) -> str:
    if check.severity == "gate" or check.status == "unavailable":
        return check.status
    # A threshold of 0 cannot be missed, so a tick beside it would claim what was never checked.
    if not check.threshold:
        return "scored_only"
    return "below_threshold" if check.status == "failed" else "passed"


def gravest(checks: Iterable[AssertionResult]) -> str:
    return min(map(tone, checks), key=_BY_GRAVITY.index)


def culprit(result: AttemptResult) -> AssertionResult | None:
    """The first assertion that stood in the way of a pass."""
    return next(iter(culprits(result)), None)


def movement(change: Comparison) -> str:
    regressed = change.regressed or change.confirmed
    return "regressed" if regressed and change.verdict != "worse" else change.verdict


def change(summary: ExperimentSummary) -> str | None:
    """How a run did against its base, its history or the run before, whichever it was held to."""
    run = summary.run
    if run.base:
        return run.base.verdict
    if run.findings and run.findings.suite_dropped:
        return "below_its_history"
    if summary.change:
        return movement(summary.change)
    return "regressed" if summary.regressed else None


FILTERS = (state, tone, gravest, culprit, movement, change)
