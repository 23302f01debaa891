"""What a run measured besides passes: scores, metrics, cost, tokens and latency."""

from typing import Literal

from evalyard.model.base import StoredModel
from evalyard.model.evidence import Better

PASS_RATE = "pass_rate"
COST = "cost_usd"
TOKENS = "total_tokens"
LATENCIES = {"latency_p50_s": 0.5, "latency_p95_s": 0.95}
LATENCY = "latency_mean_s"
"""What a race on latency goes by, since a percentile cannot be taken eval by eval."""
BUILT_IN = (PASS_RATE, COST, TOKENS, LATENCY, *LATENCIES)
"""The names that Evalyard measures itself."""

ScoreKind = Literal["score", "metric", "resource"]
"""An assertion's score from 0 to 1, a `t.metric`, or the agent's cost, tokens or latency."""
ScoreVerdict = Literal["worse", "better", "no clear change"]
BoundStatus = Literal["met", "missed", "partial", "unrecorded", "unchecked"]
"""`partial` if some attempts' values are unknown, so that the mean proves nothing. `unchecked` if
the evals that record it may be among those that the command left out, or it is the latency of
a replayed run."""
Interval = tuple[float | None, float | None]
"""An end is `None` where there are too few evals to place it."""


class ScoreSummary(StoredModel):
    """One score in one run: a mean, taken within each eval first, or a percentile of latency."""

    kind: ScoreKind
    better: Better
    value: float
    ci95: Interval
    evals: int
    trend: tuple[float, ...] = ()
    """Its value in the last few whole runs of this run's history, oldest first, and in this one."""


class ScoreChange(StoredModel):
    """One score on the `paired` evals that have it in both runs. `difference` is B minus A."""

    kind: ScoreKind
    better: Better
    a: float
    b: float
    difference: float
    ci95: Interval
    p_value: float
    paired: int
    verdict: ScoreVerdict
    trend: tuple[float, ...] = ()
    """As in B's summary."""

    @property
    def gates(self) -> bool:
        """Whether it bears on the comparison's verdict."""
        return self.kind != "resource"


class Bound(StoredModel):
    """One of an experiment's `at_least` and `at_most`, held against a run."""

    name: str
    side: Literal["at_least", "at_most"]
    limit: float
    value: float | None
    status: BoundStatus
