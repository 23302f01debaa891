"""The evidence rule: not having seen something proves nothing unless everything was seen."""

from collections.abc import Callable

from evalyard.model.evidence import TurnRecord
from evalyard.scoring.grade import PASSED, Grade
from evalyard.scoring.transcript import Scope
from evalyard.scoring.turns import last_error, was_cut_short

_MEND = "If it reports every action, have the adapter return Turn(events=..., events_complete=True)"


def unviolated(scope: Scope) -> Grade:
    """The grade of a claim of absence against which nothing was seen."""
    gap = _gap(scope)
    return PASSED if gap is None else unverifiable(gap)


def unverifiable(gap: str) -> Grade:
    return Grade(None, f"cannot be verified: {gap}", unverified=True)


def _gap(scope: Scope) -> str | None:
    if not scope.turns:
        return f"{scope.label} has no turn"
    for record in scope.turns:
        turn, number = record.turn, record.index + 1
        if turn.status == "failed":
            return f"turn {number} failed ({last_error(turn)})"
        complete = turn.events_complete
        if not (scope.transcript.reports_actions if complete is None else complete):
            return f"turn {number} is not known to list everything that the agent did. {_MEND}"
    return None


def within_limit(scope: Scope, is_known: Callable[[TurnRecord], bool], gap: str) -> Grade:
    """The grade of a limit that the known part has not exceeded. `gap` says what a turn lacks."""
    if not scope.turns:
        return unviolated(scope)
    for record in scope.turns:
        if was_cut_short(record.turn):
            gap = "was cut short, so its usage is incomplete"
        elif is_known(record):
            continue
        return unverifiable(f"turn {record.index + 1} {gap}")
    return Grade(1.0, presumed=scope.has_failed_turn)
