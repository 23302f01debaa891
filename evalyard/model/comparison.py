"""The answer to "is B worse than A, or is it noise?"."""

from typing import Literal

from pydantic import Field

from evalyard.model.base import StoredModel
from evalyard.model.scores import ScoreChange, ScoreVerdict

ChangeVerdict = Literal["worse", "better", "no clear change", "inconclusive"]
ChangeKind = Literal["regressed", "suspect", "fixed", "improved", "flaky"]
Obstacle = Literal["errors", "could_be_worse", "no_pairs", "side_reused", "unlike_early_exit"]


class Side(StoredModel):
    """One experiment in one run. Rate, cost and time are means per attempt over paired evals."""

    run_id: str
    experiment: str
    git_branch: str | None = None
    pass_rate: float | None = None
    cost_usd: float | None = None
    duration_s: float | None = None
    errored: int = 0
    passed_after_retry: int = 0


class EvalChange(StoredModel):
    """An eval that changed or is flaky, with its passes out of its attempts on each side."""

    eval_id: str
    kind: ChangeKind
    a: tuple[int, int]
    b: tuple[int, int]


class Comparison(StoredModel):
    """Every change is B minus A. The pass rate's figures are `None` when no evals pair."""

    a: Side
    b: Side
    verdict: ChangeVerdict
    obstacle: Obstacle | None = None
    """Why the verdict is `inconclusive`."""
    early_exit: bool = False
    """A side used early exit, so on both an eval counts once: passed if any attempt did."""
    paired: int = 0
    pass_rate_verdict: ScoreVerdict | None = None
    difference: float | None = None
    ci95: tuple[float, float] | None = None
    p_value: float | None = None
    smallest_detectable: float | None = None
    """The smallest difference that these runs could have shown; `None` if they could show none."""
    cost_change_usd: float | None = None
    duration_change_s: float | None = None
    scores: dict[str, ScoreChange] = Field(default_factory=dict)
    scores_only_in_a: tuple[str, ...] = ()

    regressed: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()
    suspect: tuple[str, ...] = ()
    """They dropped, on too few attempts to tell it from chance; `improved` is the mirror."""
    improved: tuple[str, ...] = ()
    flaky: tuple[str, ...] = ()
    changes: tuple[EvalChange, ...] = ()
    """The `confirmed` evals, as regressed, and then those of the five lists, gravest first."""
    confirmed: tuple[str, ...] = ()
    """What `--confirm` established in B, a run of A's experiment. It changes no verdict here."""

    only_in_a: tuple[str, ...] = ()
    only_in_b: tuple[str, ...] = ()
    different_rows: tuple[str, ...] = ()
    """The same id stands for another row of data on each side."""
    left_out: tuple[str, ...] = ()
    """Infrastructure errors, or a run that did not finish, left one side with no attempt."""

    by: str | None = None
    groups: dict[str, "Comparison"] = Field(default_factory=dict)
    """The same comparison for the evals that have each value of `by`. It changes no verdict."""

    sentences: tuple[str, ...] = ()
    """The answer in plain words. The first sentence gives the verdict."""

    @property
    def ok(self) -> bool:
        return self.verdict in ("better", "no clear change") and not self.regressed
