"""Holds a run against its experiment's `at_least` and `at_most`."""

from typing import Literal

from evalyard.model.run import RunRecord
from evalyard.model.scores import BUILT_IN, COST, LATENCIES, PASS_RATE, TOKENS, Bound, BoundStatus
from evalyard.results.analysis.measures import Measured
from evalyard.results.analysis.tallies import Tallies


def check_bounds(
    run: RunRecord, pass_rate: float | None, tallies: Tallies, measured: Measured
) -> tuple[Bound, ...]:
    settings = run.settings
    if run.bisection or not (settings.at_least or settings.at_most):
        return ()
    values = {**measured.values(), PASS_RATE: pass_rate}

    def check(name: str, side: Literal["at_least", "at_most"], limit: float) -> Bound:
        # A replay waits for no model and pays for none.
        unmeasured = run.replayed and name in (COST, *LATENCIES)
        value = None if unmeasured else values.get(name)
        status: BoundStatus = "met"
        if value is None:
            left_out = run.filtered and name not in BUILT_IN
            status = "unchecked" if left_out or unmeasured else "unrecorded"
        # The allowance is for rounding: the mean of many scores of 0.8 is at least 0.8.
        elif (limit - value if side == "at_least" else value - limit) > 1e-12 * abs(limit):
            status = "missed"
        elif name in (COST, TOKENS) and _has_gaps(name, tallies, measured):
            status = "partial"
        return Bound(name=name, side=side, limit=limit, value=value, status=status)

    return (
        *(check(name, "at_least", limit) for name, limit in settings.at_least.items()),
        *(check(name, "at_most", limit) for name, limit in settings.at_most.items()),
    )


def _has_gaps(name: str, tallies: Tallies, measured: Measured) -> bool:
    """Every attempt that passed or failed has a cost and tokens, whether or not they are known."""
    counts = {eval_id: sample[1] for eval_id, sample in measured.series[name].samples.items()}
    return any(counts.get(eval_id, 0) < one.passed + one.failed for eval_id, one in tallies.items())
