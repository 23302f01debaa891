"""People's labels on what judges graded, and how the judges measure up to them."""

from datetime import datetime

from evalyard.model.base import StoredModel


class Label(StoredModel):
    """A person's pass or fail for the material of the assertion at `position` in an attempt."""

    label_id: str
    run_id: str
    experiment: str
    eval_id: str
    attempt: int
    position: int
    judge: str
    passed: bool
    random: bool
    """It was drawn at random, and not picked by someone."""
    labelled_at: datetime


class Disagreement(StoredModel):
    eval_id: str
    attempt: int
    judge_passed: bool
    """The label says the opposite."""
    rationale: str = ""


class Agreement(StoredModel):
    """A judge against every label. `kappa` is `None` where both gave one grade throughout."""

    labels: int = 0
    agreement: float | None = None
    kappa: float | None = None
    false_passes: int = 0
    false_failures: int = 0


class JudgeSummary(Agreement):
    """One judge in one experiment's run. Rates are taken within each eval first."""

    name: str
    experiment: str
    judged: int
    """How many assertions it graded."""
    random_labels: int = 0
    judged_rate: float | None = None
    corrected_rate: float | None = None
    ci95: tuple[float, float] | None = None
    """Of the corrected rate."""
    disagreements: tuple[Disagreement, ...] = ()
    before: Agreement | None = None
    """After `--retry`, how the stored grades did on the same labels."""


class JudgesSummary(StoredModel):
    """What `evalyard judges --json` prints. The last three fields are filled by `--retry`."""

    run_id: str
    judges: tuple[JudgeSummary, ...]
    unavailable: int = 0
    """How many labelled assertions today's judge gave no grade on."""
    notes: tuple[str, ...] = ()
    cost_usd: float | None = None
