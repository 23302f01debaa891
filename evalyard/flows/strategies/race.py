"""`run --race`: which cells are still worth paying for."""

import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import inf, sqrt
from statistics import fmean

from evalyard.flows.strategies.protocol import Arm
from evalyard.results.analysis.rivals import leads, merits, race_level, worst_of
from evalyard.results.analysis.significance import mean_paired_p

BROKE_DOWN = -inf
"""The value of an attempt that failed before it was scored."""
_FIRST_ROUND = 10
_LEAST_ROUND = 5
_GROWTH = 0.1
_DROP_AT = 1.5
"""In standard errors."""
_DOUBT = 4
"""How many more evals are imagined that differ as widely as any did, lest a few agree by luck."""


def shuffled(eval_ids: Iterable[str], seed: str) -> list[str]:
    """The order of a race's evals. It is the same when the run is resumed."""
    order = sorted(eval_ids)
    random.Random(seed).shuffle(order)
    return order


class Race:
    """Runs the cells over the same attempts, and after each round drops those that trail.

    A cell is dropped when the attempts that remain are unlikely to make up for its deficit to the
    leader. The runner-up is dropped only when it is clearly worse, so that a cell which is left
    alone has really won. Values are recorded so that higher is better.

    Args:
        cells: The rivals.
        course: The eval of each attempt that a cell would make in full, in a shuffled order.
    """

    def __init__(self, cells: Iterable[str], course: Sequence[str]) -> None:
        self.asked = 0
        """How far along the course the rounds have come."""
        self.eliminated: dict[str, str] = {}
        """The cells that were dropped, each with the leader that it trailed."""
        self._course = course
        self._values: dict[str, dict[int, float]] = {cell: {} for cell in cells}
        self._round: dict[str, list[int]] = {}
        self._broken: set[str] = set()
        self._worst = 0.0

    @property
    def running(self) -> list[str]:
        return list(self._values)

    def next_round(self) -> Mapping[Arm, int]:
        """It is empty once one cell is left, or the course is run."""
        if self.asked == len(self._course):
            return {}
        if self.asked and len(self._values) > 1:
            self._drop_the_trailing()
        if len(self._values) < 2:
            return {}
        size = max(_LEAST_ROUND, int(self.asked * _GROWTH)) if self.asked else _FIRST_ROUND
        start, self.asked = self.asked, min(self.asked + size, len(self._course))
        self._round = defaultdict(list)
        for place in range(start, self.asked):
            self._round[self._course[place]].append(place)
        return {
            Arm(cell, eval_id): len(places)
            for cell in self._values
            for eval_id, places in self._round.items()
        }

    def record(self, arm: Arm, evidence: float) -> None:
        values = self._values[arm.side]
        values[next(place for place in self._round[arm.eval_id] if place not in values)] = evidence
        if evidence == BROKE_DOWN:
            self._broken.add(arm.side)
        else:
            self._worst = worst_of((self._worst, evidence))

    def withdraw(self, cell: str) -> None:
        """Takes out a cell that has stopped for a reason of its own."""
        del self._values[cell]

    def _drop_the_trailing(self) -> None:
        values = dict(self._values)
        for cell in self._broken & values.keys():
            values[cell] = {place: max(value, self._worst) for place, value in values[cell].items()}
        merit = merits(values)
        leader, runner_up, *others = sorted(values, key=lambda cell: -merit[cell])
        for cell in (runner_up, *others):
            behind = leads(values[leader], values[cell])
            if not self._is_out_of_reach(list(behind.values())):
                continue
            if cell != runner_up or self._is_clear(behind):
                self.eliminated[cell] = leader
                del self._values[cell]

    def _is_out_of_reach(self, behind: Sequence[float]) -> bool:
        """A paired test that allows for how little of the course is left."""
        squares = [difference * difference for difference in behind]
        variance = sum(squares) + _DOUBT * max(squares, default=0)
        return sum(behind) > _DROP_AT * sqrt(variance * (1 - len(behind) / len(self._course)))

    def _is_clear(self, behind: Mapping[int, float]) -> bool:
        by_eval = defaultdict(list)
        for place, difference in behind.items():
            by_eval[self._course[place]].append(difference)
        return mean_paired_p(list(map(fmean, by_eval.values()))) < race_level(len(by_eval))
