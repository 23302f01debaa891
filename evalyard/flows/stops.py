"""Why an experiment starts no more attempts: its budget, or one error over and over."""

import time
from typing import NamedTuple

from evalyard.model.attempt import AttemptResult, StopReason
from evalyard.reporters.failure import gist

_IN_A_ROW = 20
_HOPELESS_AFTER = 60.0
_OPENING = 8
_ROUNDING = 1e-9


class StopCause(NamedTuple):
    reason: StopReason
    message: str


INTERRUPTED = StopCause("interrupted", "The run was interrupted.")


class Budget:
    """Opens concurrency as costs become known, and narrows it as the cap nears."""

    def __init__(self, cap: float | None, spent: float = 0.0) -> None:
        self._cap = cap
        self.spent = spent
        self._priced = 0
        self._dearest = 0.0
        self._unpriced: str | None = None

    def record(self, result: AttemptResult) -> None:
        """Its earlier tries have been counted already."""
        self.spent += result.last_try_usd or 0
        if self._cap is None or not result.turns or result.outcome is None:
            return
        self._dearest = max(self._dearest, result.last_try_usd or 0)
        if result.cost_usd is not None and not result.cost_partial:
            self._priced += 1
        elif result.outcome != "errored":
            self._unpriced = result.usage.model or result.model or f"the agent {result.agent}"
        for judged in result.assertions:
            if judged.usage and judged.cost_usd is None:
                self._unpriced = judged.usage.model or "the judge"

    def allows(self, running: int) -> bool:
        if self._cap is None or running == 0:
            return True
        return running < _OPENING * self._priced and self._outlasts(running * self._dearest)

    def pay_for_retry(self, cost: float, *, others: int) -> bool:
        """Counts a failed try, unless it and the other running attempts leave nothing for more."""
        if cost and not self._outlasts(cost + others * self._dearest):
            return False
        self.spent += cost
        return True

    def _outlasts(self, more: float) -> bool:
        return self._cap is None or self.spent + more < self._cap - _ROUNDING

    @property
    def stop(self) -> StopCause | None:
        if not self._outlasts(0):
            return StopCause("budget", "The budget is spent. Raise it with --resume --budget.")
        if self._unpriced:
            return StopCause(
                "halted",
                f"The budget cannot be enforced, because the cost of {self._unpriced} is unknown. "
                "Return usage with each turn, and set a price in the config: "
                'pricing={"<model>": {"input_per_mtok": 1.0, "output_per_mtok": 5.0}}.',
            )
        return None


class Streak:
    """Attempts in a row that ended on the same infrastructure error."""

    def __init__(self) -> None:
        self._error = ""
        self._count = 0
        self._since = 0.0

    def record(self, result: AttemptResult) -> None:
        if result.outcome is None:
            return
        error = (result.error or "") if result.error_kind == "infra" else ""
        if not error or gist(error) != gist(self._error):
            self._count = 0
            self._since = time.monotonic() - (_retried_for(result) if error else 0)
        self._error = error
        self._count += bool(error)

    def is_hopeless(self, error: str) -> bool:
        """After a minute of nothing but this error, retrying it only delays the halt."""
        lasted = time.monotonic() - self._since
        return self._count > 1 and lasted > _HOPELESS_AFTER and gist(error) == gist(self._error)

    @property
    def stop(self) -> StopCause | None:
        if self._count < _IN_A_ROW:
            return None
        return StopCause(
            "halted",
            f"{_IN_A_ROW} attempts in a row ended on the same error: {self._error}\n"
            "  Mend it, and `evalyard run --resume` runs the rest.",
        )


def _retried_for(result: AttemptResult) -> float:
    return 2.0**result.retries - 1
