"""A run's experiments, ranked."""

from evalyard.model.base import StoredModel
from evalyard.model.evidence import Better
from evalyard.model.run import RunStatus
from evalyard.model.scores import Interval


class LeaderboardRow(StoredModel):
    """One experiment. It is held against the best only on the evals that both have."""

    experiment: str
    status: RunStatus
    evals: int = 0
    """How many evals its `value` rests on."""
    value: float | None = None
    ci95: Interval = (None, None)
    difference: float | None = None
    """Its value minus the best's."""
    p_value: float | None = None
    """Of that difference, before any allowance for the number of experiments."""
    cost_usd: float | None = None
    """The agent's mean cost for one attempt."""
    latency_s: float | None = None
    """The median time that the agent took over an attempt's turns."""
    tied_with_best: bool = False
    """It is the best, or cannot be told from it."""
    on_frontier: bool = False
    """No other is as good and as cheap, and better in one of the two."""


class RaceResult(StoredModel):
    winner: str | None = None
    """`None` until every cell has finished or been eliminated."""
    clear: bool = False
    """The winner beat each rival that stayed to the end, by more than chance explains."""
    runner_up: str | None = None
    attempts: int = 0
    planned_attempts: int = 0
    """What running every cell in full would have taken."""
    saved_usd: float | None = None
    """An estimate, from what each eliminated cell had cost for an attempt."""


class Leaderboard(StoredModel):
    metric: str
    better: Better
    rows: tuple[LeaderboardRow, ...]
    """From best to worst."""
    race: RaceResult | None = None
