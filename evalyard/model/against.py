"""What `run --against` and `bisect` found."""

from typing import Literal

from pydantic import Field

from evalyard.model.base import StoredModel
from evalyard.model.scores import ScoreChange

FindingKind = Literal["regressed", "flaky", "failing_on_both", "undecided"]
BaseVerdict = Literal["worse", "no regression", "same code", "inconclusive"]
BaseObstacle = Literal["unloadable", "passes_nothing", "leaked", "same_service", "same_install"]
BisectReason = Literal["unchanged", "same_code", "skipped", "unsure", "interrupted"]


class EvalFinding(StoredModel):
    """An eval that failed here, with its passes out of its attempts on each side."""

    eval_id: str
    kind: FindingKind
    base: tuple[int, int]
    head: tuple[int, int]


class BaseComparison(StoredModel):
    """What `--against` found. `base` is the name that it was given."""

    base: str
    kind: Literal["commit", "run", "experiment"]
    commit: str | None = None
    run_id: str | None = None
    verdict: BaseVerdict
    obstacle: BaseObstacle | None = None
    """Why the base's failures excuse nothing."""
    detail: str = ""
    """The error, the files or the services that the obstacle is about."""
    shared: tuple[str, ...] = ()
    """Services that both sides called, and changed files that say what both have installed."""
    stored_only: bool = False
    """The base could not be run again, so only its stored attempts count."""
    evals: tuple[EvalFinding, ...] = ()
    suite_dropped: bool = False
    scores: dict[str, ScoreChange] = Field(default_factory=dict)
    """The base is side `a`."""
    base_attempts: int = 0

    @property
    def ok(self) -> bool:
        return self.verdict in ("no regression", "same code")


class Probe(StoredModel):
    """A commit that `bisect` tried. It has a `problem` if it was passed over."""

    commit: str
    passes: int = 0
    attempts: int = 0
    problem: str | None = None


class Bisection(StoredModel):
    """What `bisect` found. `commit` is `None` when it cannot tell, and `reason` then says why."""

    eval_id: str
    good: str
    bad: str
    commit: str | None = None
    subject: str | None = None
    probability: float = 0.0
    """That the culprit is among `suspects`."""
    attempts: int = 0
    reason: BisectReason | None = None
    suspects: tuple[str, ...] = ()
    """The likeliest culprit, after the commits just before it that could not be tried."""
    rates: tuple[float, float] | None = None
    """The estimated pass rate before the culprit, and from it on."""
    probes: tuple[Probe, ...] = ()
    """Oldest commit first."""
