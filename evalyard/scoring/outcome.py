"""The one rule that turns an attempt's assertions into its outcome."""

from collections.abc import Sequence
from typing import NamedTuple

from evalyard.model.attempt import ErrorKind, Outcome
from evalyard.model.evidence import AssertionResult


class Outage(AssertionResult):
    """An assertion that a judge or the sandbox left `unavailable`, through no fault of the eval."""


class Decision(NamedTuple):
    """`error` and `error_kind` are set only when the outcome is `errored`."""

    outcome: Outcome
    scored_only: bool = False
    error: str | None = None
    error_kind: ErrorKind | None = None


def decide(assertions: Sequence[AssertionResult], *, skipped: bool, strict: bool) -> Decision:
    """For a test that raised nothing. In order: failure, missing evidence, skip, no check, pass."""
    ran = [result for result in assertions if result.status != "unavailable"]
    if any(result.status == "failed" and (strict or result.severity == "gate") for result in ran):
        return Decision("failed")
    if missing := [r for r in assertions if r.status == "unavailable" and not r.optional]:
        # An eval's own fault comes first, since an `infra` error is left out of comparisons.
        first = min(missing, key=lambda result: isinstance(result, Outage))
        kind: ErrorKind = "infra" if isinstance(first, Outage) else "eval"
        return Decision("errored", False, f"{first.name} is unavailable: {first.detail}", kind)
    if skipped:
        return Decision("skipped")
    if not ran:
        why = "its assertions are all unavailable" if assertions else "no assertion ran"
        mend = "Add one, such as t.succeeded() or t.check(t.reply, includes(...))."
        return Decision("errored", False, f"The eval checked nothing: {why}. {mend}", "eval")
    decisive = any(result.severity == "gate" or result.threshold is not None for result in ran)
    return Decision("passed", scored_only=not decisive)
