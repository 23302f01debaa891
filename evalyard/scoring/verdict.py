"""The one fold of an eval's attempts into a verdict, and of verdicts into an exit code."""

from collections.abc import Iterable
from typing import Protocol

from evalyard.model.run import RunSettings
from evalyard.model.summary import Verdict


class Outcomes(Protocol):
    """How many of an eval's planned attempts have each outcome."""

    @property
    def passed(self) -> int: ...
    @property
    def failed(self) -> int: ...
    @property
    def errored(self) -> int: ...
    @property
    def skipped(self) -> int: ...


def unfinished(outcomes: Outcomes, settings: RunSettings) -> int:
    """The planned attempts that have no outcome, whether or not they were stored."""
    finished = outcomes.passed + outcomes.failed + outcomes.errored + outcomes.skipped
    return max(0, settings.runs - finished)


def fold(outcomes: Outcomes, settings: RunSettings) -> Verdict:
    """An eval passes only if it would whatever became of its unfinished attempts."""
    missing = unfinished(outcomes, settings)
    finished = outcomes.passed + outcomes.failed + outcomes.errored
    if not finished:
        return "incomplete" if missing else "skipped"

    def enough(passes: int) -> bool:
        if settings.early_exit and passes:
            return True
        return passes / (finished + missing) >= settings.min_pass_rate

    # Errors alone are no evidence, even where `min_pass_rate` is 0.
    if enough(outcomes.passed) and finished > outcomes.errored:
        return "passed"
    if missing and enough(outcomes.passed + missing):
        return "incomplete"
    return "failed" if outcomes.failed else "errored"


def excuse(outcomes: Outcomes, settings: RunSettings) -> Verdict:
    """What is left of a `failed` verdict whose failures are excused. Errors never are."""
    if outcomes.errored:
        return "errored"
    return "incomplete" if unfinished(outcomes, settings) else "passed"


def exit_code(
    verdicts: Iterable[Verdict], *, interrupted: bool = False, suite_failed: bool = False
) -> int:
    if interrupted:
        return 130
    return 0 if set(verdicts) - {"skipped"} == {"passed"} and not suite_failed else 1
