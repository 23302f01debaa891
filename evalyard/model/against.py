"""What `run --against` and `bisect` found."""

from typing import Literal

from evalyard.model.base import StoredModel

FindingKind = Literal["regressed", "flaky", "failing_on_both", "undecided"]


class EvalFinding(StoredModel):
    """An eval that failed here, with its passes out of its attempts on each side."""

    eval_id: str
    kind: FindingKind
    base: tuple[int, int]
    head: tuple[int, int]
