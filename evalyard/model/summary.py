"""What a run came to. Its JSON is what `run --json` and `report --json` print."""

from typing import Literal

from pydantic import Field

from evalyard.model.base import StoredModel
from evalyard.model.comparison import Comparison
from evalyard.model.labels import JudgeSummary
from evalyard.model.leaderboard import Leaderboard
from evalyard.model.run import RunRecord
from evalyard.model.scores import Bound, ScoreSummary

Verdict = Literal["passed", "failed", "errored", "skipped", "incomplete"]


class Counts(StoredModel):
    """How many planned attempts ended each way."""

    passed: int = 0
    failed: int = 0
    errored: int = 0
    skipped: int = 0
    unfinished: int = 0
    """Cancelled, never started or still running."""
    scored_only: int = 0
    """Those of the passed that had no gate and no threshold."""
    passed_after_retry: int = 0


class EvalSummary(Counts):
    """`verdict` is final: `passed` for an excused failure, `failed` for a regression."""

    eval_id: str
    verdict: Verdict
    excused: bool = False
    """`--confirm` showed its failures to be flakiness, or they were accepted."""
    cached: bool = False


class Rates(StoredModel):
    """Over the `evals` that have an attempt which counts. What is undefined is `None` or absent."""

    evals: int = 0
    pass_rate: float | None = None
    stderr: float | None = None
    ci95: tuple[float, float] | None = None
    pass_at_k: dict[int, float] = Field(default_factory=dict)
    pass_hat_k: dict[int, float] = Field(default_factory=dict)


class GroupSummary(Rates):
    """The evals that have one value of a column, or one tag."""

    scores: dict[str, ScoreSummary] = Field(default_factory=dict)


class Tokens(StoredModel):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None


class SoftScore(StoredModel):
    """The mean of an assertion's `count` scores, taken within each eval first."""

    mean: float
    count: int


class Unavailable(StoredModel):
    """An optional assertion that at times gave no score, and the commonest `reason`."""

    scored: int
    unavailable: int
    reason: str


class ExperimentSummary(Rates):
    experiment: str
    ok: bool
    """Run alone, it would exit 0."""
    sentences: tuple[str, ...] = ()
    """The rate, the change and the findings in plain words, to be printed as they are."""

    verdict_counts: dict[Verdict, int] = Field(default_factory=dict)
    """How many evals have each verdict; all five are there. Known failures are in none."""
    known_failures: int = 0
    """How many evals failed and were excused."""
    attempts: Counts = Field(default_factory=Counts)
    confirm_attempts: int = 0
    flaky: tuple[str, ...] = ()
    regressed: tuple[str, ...] = ()

    cost_usd: float | None = None
    """All that the run is known to have spent: judges, retries and confirmation included."""
    cost_partial: bool = False
    """Some attempts have a cost that is unknown."""
    tokens: Tokens = Field(default_factory=Tokens)
    duration_s: float | None = None
    """From the experiment's start to its end."""
    mean_attempt_s: float | None = None
    soft_scores: dict[str, SoftScore] = Field(default_factory=dict)
    scores: dict[str, ScoreSummary] = Field(default_factory=dict)
    """Soft and named assertions, metrics, and the agent's cost, tokens and latency."""
    unavailable: dict[str, Unavailable] = Field(default_factory=dict)
    judges: tuple[JudgeSummary, ...] = ()
    """Those that have labels."""
    bounds: tuple[Bound, ...] = ()
    by: str | None = None
    groups: dict[str, GroupSummary] = Field(default_factory=dict)

    change: Comparison | None = None
    """Since the previous complete, unfiltered, fresh run, which is side `a`."""
    run: RunRecord
    verdicts: tuple[EvalSummary, ...] = ()
    """In discovery order."""


class RunSummary(StoredModel):
    run_id: str
    exit_code: int
    regressed: tuple[str, ...] = ()
    """The evals whose regression `--confirm` established, in any experiment."""
    ranking: tuple[str, ...] = ()
    """The experiments' ids from best to worst. It is empty if there is nothing to rank."""
    leaderboard: Leaderboard | None = None
    """The figures behind `ranking`."""
    experiments: tuple[ExperimentSummary, ...]
