"""Did a score change between two runs by more than chance explains?"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from math import erfc, fsum, hypot, sqrt
from typing import NamedTuple

from evalyard.model.scores import LATENCIES, Interval, ScoreChange, ScoreVerdict
from evalyard.project.source_code import normalised
from evalyard.results.analysis.measures import Latencies, Measured, Sample, Series
from evalyard.results.analysis.significance import mean_paired_p, smallest_paired_p
from evalyard.results.analysis.statistics import difference_interval, mean_interval, percentile

RESOURCE_ALPHA = 0.05
"""Cost, tokens and latency decide nothing, so they take no share of the chance of a false alarm."""
_ROUNDING = 1e-12
"""A relative difference below this comes from adding equal values in another order."""


class _Test(NamedTuple):
    change: ScoreChange
    smallest_p: float


class ScoreTests:
    """The paired test of all that two runs both measured on these evals, before any verdict."""

    def __init__(self, a: Measured, b: Measured, eval_ids: Collection[str]) -> None:
        self._trends = b.trends
        self._tests: dict[str, _Test] = {}
        for name, after in b.series.items():
            if name in a.series and (paired := _paired(a.series[name], after, eval_ids)):
                self._tests[name] = _test_means(a.series[name].only(paired), after.only(paired))
        timed = [n for n in eval_ids if n in a.latencies.by_eval and n in b.latencies.by_eval]
        if timed:
            self._tests |= _test_latencies(a.latencies.only(timed), b.latencies.only(timed))

    def contenders(self, alpha: float) -> int:
        """How many scores share `alpha`. One that moved on too few evals to reach it takes none."""
        return sum(one.change.gates and one.smallest_p < alpha for one in self._tests.values())

    def changes(self, alpha: float) -> dict[str, ScoreChange]:
        """The chance that any unchanged score is called `worse` is at most half of `alpha`."""
        level = alpha / max(1, self.contenders(alpha))
        found = {}
        for name, (change, _) in self._tests.items():
            verdict: ScoreVerdict = "no clear change"
            if change.difference and change.p_value < (level if change.gates else RESOURCE_ALPHA):
                rose = change.difference > 0
                verdict = "better" if rose == (change.better == "higher") else "worse"
            trend = self._trends.get(name, ())
            found[name] = change.model_copy(update={"verdict": verdict, "trend": trend})
        return found


def compare_scores(
    a: Measured, b: Measured, eval_ids: Collection[str], alpha: float
) -> dict[str, ScoreChange]:
    """Each score's change on these evals, with `alpha` shared among those that gate."""
    return ScoreTests(a, b, eval_ids).changes(alpha)


def _paired(a: Series, b: Series, eval_ids: Collection[str]) -> list[str]:
    """Numbered assertions pair only while the number stands for the same one."""
    both = [name for name in eval_ids if name in a.samples and name in b.samples]
    if not a.sources and not b.sources:
        return both
    return [n for n in both if normalised(a.sources.get(n, "")) == normalised(b.sources.get(n, ""))]


def _test_means(a: Series, b: Series) -> _Test:
    differences = _differences(a.means, b.means)
    p_value = _paired_p(differences, list(a.samples.values()), list(b.samples.values()))
    ci95: Interval
    if a.is_share and b.is_share:
        ci95 = difference_interval(Counter(differences))
    else:
        ci95 = mean_interval(differences)
    change = ScoreChange(
        kind=b.kind,
        better=b.better,
        a=a.value,
        b=b.value,
        difference=fsum(differences) / len(differences),
        ci95=ci95,
        p_value=p_value,
        paired=len(differences),
        verdict="no clear change",
    )
    return _Test(change, smallest_paired_p(differences))


def _differences(before: Sequence[float], after: Sequence[float]) -> list[float]:
    pairs = zip(before, after, strict=True)
    return [y - x if abs(y - x) > _ROUNDING * abs(x) else 0.0 for x, y in pairs]


def _paired_p(differences: Sequence[float], a: Sequence[Sample], b: Sequence[Sample]) -> float:
    """As for passes, unequal attempts must also stand out against dealing them out again."""
    p_value = mean_paired_p(differences)
    if p_value == 1 or all(x[1] == y[1] for x, y in zip(a, b, strict=True)):
        return p_value
    variance = 0.0
    for difference, (_, m, spread_a), (_, n, spread_b) in zip(differences, a, b, strict=True):
        squares = m * spread_a + n * spread_b + difference**2 * m * n / (m + n)
        variance += squares / (m + n - 1) * (1 / m + 1 / n)
    return max(p_value, erfc(abs(fsum(differences)) / sqrt(2 * variance))) if variance else 1.0


def _test_latencies(a: Latencies, b: Latencies) -> dict[str, _Test]:
    """Tests each eval's share of attempts that were slower than both sides' joint percentile."""
    both = sorted(a.ordered + b.ordered)
    sides = list(a.by_eval.values()), [b.by_eval[name] for name in a.by_eval]
    tests = {}
    for name, share in LATENCIES.items():
        cut = percentile(both, share)
        rank = bisect_left if cut == both[-1] else bisect_right
        before, after = ([_slow(rank(one, cut), len(one)) for one in side] for side in sides)
        tests[name] = _test_percentile(a, b, share, before, after)
    return tests


@lru_cache(maxsize=1024)
def _slow(quick: int, attempts: int) -> Sample:
    part = 1 - quick / attempts
    return part, attempts, part * (1 - part)


def _test_percentile(
    a: Latencies, b: Latencies, share: float, before: list[Sample], after: list[Sample]
) -> _Test:
    differences = _differences([one[0] for one in before], [one[0] for one in after])
    x, y = percentile(a.ordered, share), percentile(b.ordered, share)
    (low_x, high_x), (low_y, high_y) = a.interval(share), b.interval(share)
    change = ScoreChange(
        kind="resource",
        better="lower",
        a=x,
        b=y,
        difference=y - x,
        ci95=(
            None if low_y is None or high_x is None else y - x - hypot(y - low_y, high_x - x),
            None if high_y is None or low_x is None else y - x + hypot(high_y - y, x - low_x),
        ),
        p_value=_paired_p(differences, before, after),
        paired=len(differences),
        verdict="no clear change",
    )
    return _Test(change, smallest_paired_p(differences))
