"""The shape that every strategy has, and the one loop that drives them."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Literal, NamedTuple, Protocol, TypeVar

from evalyard.model.attempt import AttemptResult

HEAD = "head"
"""The side that is the experiment itself, as it is in the working tree."""
MAX_EMPTY_ROUNDS = 3
"""A strategy gives up on what has been asked for this often in a row with nothing recorded."""

Evidence = Literal["passed", "failed", "errored"]
E = TypeVar("E", contravariant=True)
"""What a strategy learns from an attempt: its `Evidence`, or the value of a metric."""


class Arm(NamedTuple):
    """One eval on one side: the experiment itself, a base, a commit or a rival."""

    side: str
    eval_id: str


class Strategy(Protocol[E]):
    def next_round(self) -> Mapping[Arm, int]:
        """How many more attempts of each arm it wants now. It is empty once all is decided."""

    def record(self, arm: Arm, evidence: E) -> None:
        """Takes an attempt that says something about the agent. Others are never recorded."""


MakeAttempts = Callable[[str, Mapping[str, int]], Awaitable[Iterable[tuple[str, E]] | None]]
"""Given a side and a count for each eval, gives each eval's evidence, or `None` to stop."""


async def follow(strategy: Strategy[E], make_attempts: MakeAttempts[E]) -> None:
    """Makes the attempts that the strategy asks for, until it asks for none or the run stops.

    The sides are asked in turn, so that they need share no budget, limit or port at any moment.
    """
    while wanted := strategy.next_round():
        by_side: dict[str, dict[str, int]] = defaultdict(dict)
        for (side, eval_id), count in wanted.items():
            by_side[side][eval_id] = count
        for side, counts in by_side.items():
            if (found := await make_attempts(side, counts)) is None:
                return
            for eval_id, evidence in found:
                strategy.record(Arm(side, eval_id), evidence)


def evidence_of(results: Iterable[AttemptResult]) -> list[tuple[str, Evidence]]:
    """An attempt that was skipped, cancelled or lost to infrastructure shows nothing."""
    found: list[tuple[str, Evidence]] = []
    for result in results:
        if result.outcome is None or result.outcome == "skipped" or result.scored_only:
            continue
        if result.error_kind == "timeout":  # The agent worked, and did not get there.
            found.append((result.eval_id, "failed"))
        elif result.error_kind != "infra":
            found.append((result.eval_id, result.outcome))
    return found
