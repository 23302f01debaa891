"""The scheduler's rules: the budget, one error over and over, and which retries are granted."""

import math
import sys
import time
from collections.abc import Callable, Sized
from typing import NamedTuple

from evalyard.gateway.errors import is_out_of_credit
from evalyard.model.attempt import AttemptResult, StopReason
from evalyard.reporters.failure import gist
from evalyard.tasks.failures import Failure
from evalyard.tasks.tries import Attempt

_IN_A_ROW = 20
_HOPELESS_AFTER = 60.0
_OPENING = 8
_ROUNDING = 1e-9
_REPEAT_NOTICE_AFTER = 120


class StopCause(NamedTuple):
    reason: StopReason
    message: str


INTERRUPTED = StopCause("interrupted", "The run was interrupted.")
BUDGET_SPENT = StopCause("budget", "The budget is spent. Raise it with --resume --budget.")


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

    @property
    def left(self) -> float | None:
        return None if self._cap is None else self._cap - self.spent

    @property
    def most_at_once(self) -> int:
        """So many may run that all but one, at the highest cost seen, stay below the cap."""
        if self.left is None:
            return sys.maxsize
        most = _OPENING * self._priced
        if self._dearest:
            most = min(most, math.ceil((self.left - _ROUNDING) / self._dearest))
        return max(1, most)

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
            return BUDGET_SPENT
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
        if is_out_of_credit(self._error):
            cause = "The provider's account is out of credit"
        elif self._count >= _IN_A_ROW:
            cause = f"{_IN_A_ROW} attempts in a row ended on the same error"
        else:
            return None
        advice = "Mend it, and `evalyard run --resume` runs the rest."
        return StopCause("halted", f"{cause}: {self._error}\n  {advice}")


class Retries:
    """Grants Prefect a retry, unless the budget or a lasting error speaks against it."""

    def __init__(
        self, budget: Budget, streak: Streak, running: Sized, notice: Callable[[str], None]
    ) -> None:
        self._budget = budget
        self._streak = streak
        self._running = running
        self._notice = notice
        self._quiet_until: dict[str, float] = {}

    def allows(self, attempt: Attempt, failure: Failure, cost: float) -> bool:
        if attempt.stop_reason or self._budget.stop or self._streak.is_hopeless(failure.message):
            return False
        if not self._budget.pay_for_retry(cost, others=len(self._running) - 1):
            return False
        kind, now = gist(failure.message), time.monotonic()
        if now > self._quiet_until.get(kind, 0):
            self._quiet_until[kind] = now + _REPEAT_NOTICE_AFTER
            self._notice(
                f"Retrying {attempt.eval.id} (attempt {attempt.number}), and others that end the "
                f"same way: {failure.message.splitlines()[0]}"
            )
        return True


def _retried_for(result: AttemptResult) -> float:
    return 2.0**result.retries - 1
