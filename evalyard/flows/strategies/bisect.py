"""`evalyard bisect`: which commit to try next, and when the one that broke an eval is known.

The eval passes at one unknown rate up to some commit and at a lower one from there on, or else at
one rate throughout. Every attempt updates the probability of each such story by Bayes' rule.
"""

from collections.abc import Sequence
from itertools import accumulate
from math import log
from operator import mul, sub
from typing import NamedTuple

from evalyard.flows.strategies.protocol import MAX_EMPTY_ROUNDS, Arm, Evidence
from evalyard.results.analysis.statistics import Score

CONFIDENCE = 0.985
MAX_ATTEMPTS = 300
UNCHANGED = 0.5
"""The prior probability that no commit of the range made the eval worse."""

_GOOD_RATES = {0.99: 3, 0.9: 3, 0.8: 2, 0.65: 1, 0.5: 1, 0.3: 0.5}
_KEPT_SHARES = {0.002: 5, 0.12: 1, 0.3: 1.5, 0.5: 1, 0.7: 0.7}
"""How much of the good rate is left after the break. Both tables give each value a weight."""
_STEADY_RATES = (0.002, 0.05, 0.15, 0.3, 0.5, 0.65, 0.8, 0.9, 0.99)


class Conclusion(NamedTuple):
    suspects: tuple[str, ...]
    """The likeliest culprit, after the commits just before it that could not be tried."""
    probability: float
    """That the culprit is one of `suspects`."""
    unchanged: float
    """The probability that there is no culprit."""
    rates: tuple[float, float]
    """The expected pass rate before the break, and after it."""


class _Story(NamedTuple):
    """Two rates, and for each commit the probability that the one turned into the other there."""

    good: float
    bad: float
    weights: list[float]


class CommitSearch:
    """Searches `commits`, which run from the good one to the bad one. A side is a commit."""

    def __init__(self, eval_id: str, commits: Sequence[str]) -> None:
        self._eval_id = eval_id
        self._commits = commits
        self._places = {commit: place for place, commit in enumerate(commits)}
        self.scores: dict[str, Score] = {}
        self.skipped: set[str] = set()
        self._asked: str | None = None
        self._empty_rounds = 0
        count = len(commits) - 1
        whole = sum(_GOOD_RATES.values()) * sum(_KEPT_SHARES.values()) * count / (1 - UNCHANGED)
        # The first commit is the good one, so the break is never there.
        self._stories = [
            _Story(good, good * share, [0.0] + [weight * other / whole] * count)
            for good, weight in _GOOD_RATES.items()
            for share, other in _KEPT_SHARES.items()
        ]
        self._steady = [UNCHANGED / len(_STEADY_RATES)] * len(_STEADY_RATES)

    @property
    def attempts(self) -> int:
        return sum(score.attempts for score in self.scores.values())

    def skip(self, commit: str) -> None:
        """Passes over a commit that cannot be tried."""
        self.skipped.add(commit)

    def next_round(self) -> dict[Arm, int]:
        if self._asked and self._empty_rounds >= MAX_EMPTY_ROUNDS:
            self.skip(self._asked)
        found = self.conclusion()
        if max(found.probability, found.unchanged) >= CONFIDENCE or self.attempts >= MAX_ATTEMPTS:
            return {}
        if len(self._commits) - len(self.skipped) < 2:
            return {}
        if self._asked is None or self._asked in self.skipped:
            self._asked, self._empty_rounds = self._most_telling(), 0
        self._empty_rounds += 1
        return {Arm(self._asked, self._eval_id): 1}

    def record(self, arm: Arm, evidence: Evidence) -> None:
        passed, after = evidence == "passed", self._places[arm.side] + 1
        self.scores[arm.side] = self.scores.get(arm.side, Score(0, 0)).plus(Score(passed, 1))
        self._asked = None
        # Dividing by the total before this attempt keeps the weights from underflowing.
        total = sum(self._steady) + sum(sum(story.weights) for story in self._stories)

        def chance(rate: float) -> float:
            return (rate if passed else 1 - rate) / total

        for good, bad, weights in self._stories:
            if_broken, if_sound = chance(bad), chance(good)
            weights[:after] = [weight * if_broken for weight in weights[:after]]
            weights[after:] = [weight * if_sound for weight in weights[after:]]
        self._steady = list(map(mul, self._steady, map(chance, _STEADY_RATES)))

    def conclusion(self) -> Conclusion:
        by_story = [sum(story.weights) for story in self._stories]
        changed, steady = sum(by_story), sum(self._steady)
        weights = [sum(column) for column in self._columns()]
        weight, start, end = max((sum(weights[a:b]), a, b) for a, b in self._groups())
        good = sum(map(mul, by_story, (story.good for story in self._stories)))
        bad = sum(map(mul, by_story, (story.bad for story in self._stories)))
        return Conclusion(
            tuple(self._commits[start:end]),
            weight / (changed + steady),
            steady / (changed + steady),
            (good / changed, bad / changed),
        )

    def _columns(self) -> list[tuple[float, ...]]:
        """For each commit, each story's weight."""
        return list(zip(*(story.weights for story in self._stories), strict=True))

    def _groups(self) -> list[tuple[int, int]]:
        """The runs of culprits that no attempt can tell apart, for the skipped commits in them."""
        last = len(self._commits) - 1
        ends = [n for n in range(1, last) if self._commits[n] not in self.skipped] + [last]
        return [(start + 1, end + 1) for start, end in zip([0, *ends], ends, strict=False)]

    def _most_telling(self) -> str:
        """The commit whose attempt has the most mutual information with where the break is."""
        goods = [story.good for story in self._stories]
        bads = [story.bad for story in self._stories]
        columns = self._columns()
        weights = list(map(sum, columns))
        # For each place of the break: its weight times the chance of a pass before it, or after.
        before = [sum(map(mul, column, goods)) for column in columns]
        after = [sum(map(mul, column, bads)) for column in columns]
        steady_passes = sum(map(mul, self._steady, _STEADY_RATES))
        total = sum(weights) + sum(self._steady)
        passes = accumulate(map(sub, after, before), initial=sum(before) + steady_passes)
        doubts_before = list(map(_entropy, before, weights))
        doubts = accumulate(map(sub, map(_entropy, after, weights), doubts_before), initial=0.0)
        gains = [
            _entropy(passing, total) - doubt for passing, doubt in zip(passes, doubts, strict=True)
        ]
        usable = (commit for commit in self._commits if commit not in self.skipped)
        return max(usable, key=lambda commit: gains[self._places[commit] + 1])


def _entropy(part: float, whole: float) -> float:
    """The entropy of an event whose probability is `part / whole`, times `whole`."""
    rest = whole - part
    if part <= 0 or rest <= 0:
        return 0.0
    return -part * log(part / whole) - rest * log(rest / whole)
