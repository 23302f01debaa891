"""Permutation tests. They are computed, never sampled, so equal data gives an equal p-value."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate
from math import erfc, exp, fsum, gcd, lcm, lgamma, log, log2, sqrt

from evalyard.model.usage import Number
from evalyard.results.analysis.statistics import Score
from evalyard.results.analysis.student import two_sided_p

Distribution = dict[int, float]
Pair = tuple[Score, Score]
"""One eval's score before and after."""

EXACT_STEPS = 300_000
"""Past this much arithmetic a sum has so many terms that the normal curve stands in for it."""
EXACT_SUMS = 4096
"""How many sums each half of a score's differences may have: any 24 differences have no more."""


@lru_cache(maxsize=4096)
def drop_p(before: Score, after: Score) -> float:
    """Fisher's exact test, one-sided: the chance of so few passes after, had nothing changed."""
    return _at_most(_passes_after(before, after), after.passes)


def suite_drop_p(pairs: Iterable[Pair]) -> float:
    """The same for the passes of all evals together, each held against its own past."""
    telling = [(before, after) for before, after in pairs if before.plus(after).mixed]
    parts = Counter(telling)
    terms = [term for pair, n in parts.items() for term in [_passes_after(*pair)] * n]
    return _sum_at_most(terms, sum(after.passes for _, after in telling))


def paired_p(differences: Mapping[Fraction, int]) -> float:
    """The two-sided test that flips the sign of each eval's difference.

    With one attempt a side this is McNemar's exact test.
    """
    scale = lcm(*(value.denominator for value in differences))
    sizes: Counter[int] = Counter()
    for value, n in differences.items():
        if value:
            sizes[abs(int(value * scale))] += n
    total = int(sum(value * n for value, n in differences.items()) * scale)
    terms = [_signed_sum(size, n) for size, n in sizes.items()]
    return min(1.0, 2 * _sum_at_most(terms, -abs(total)))


def mean_paired_p(differences: Sequence[float]) -> float:
    """The same test for differences in any unit. Past `EXACT_SUMS` it is the paired t-test."""
    moved = [value for value in differences if value]
    if not moved:
        return 1.0
    sizes = Counter(map(abs, moved))
    halves: list[dict[float, float]] = [{0.0: 1.0}, {0.0: 1.0}]
    for size, n in sizes.items():
        halves.sort(key=len)
        if len(sizes) > 2 * log2(EXACT_SUMS) or len(halves[0]) * (n + 1) > EXACT_SUMS:
            return max(_t_test_p(differences), smallest_paired_p(differences))
        halves[0] = _added(halves[0], {k * size: p for k, p in _signed_sum(1, n).items()})
    limit = max(sizes) * 1e-9 - abs(fsum(moved))
    sums = sorted(halves[1])
    at_most = [0.0, *accumulate(halves[1][value] for value in sums)]
    tail = fsum(p * at_most[bisect_right(sums, limit - value)] for value, p in halves[0].items())
    return min(1.0, 2 * tail)


def smallest_paired_p(differences: Sequence[float]) -> float:
    """What flipping signs would give if all these differences pointed the same way."""
    return min(1.0, 2 * 0.5 ** (len(differences) - differences.count(0)))


def _t_test_p(differences: Sequence[float]) -> float:
    size = len(differences)
    mean = fsum(differences) / size
    error = sqrt(fsum([(value - mean) ** 2 for value in differences]) / (size - 1) / size)
    return two_sided_p(mean / error, size - 1) if error else 0.0


def dealt_p(pairs: Mapping[Pair, int]) -> float:
    """The two-sided test that deals each eval's attempts to the two sides again.

    Flipping signs assumes that a difference is as likely as its opposite, which is untrue when
    the sides have different numbers of attempts: one attempt mostly beats the mean of ten.
    """
    scale = lcm(*(score.attempts for pair in pairs for score in pair))

    def change(x: Score, y: Score, passes_after: int) -> int:
        passes_before = x.passes + y.passes - passes_after
        return passes_after * scale // y.attempts - passes_before * scale // x.attempts

    total = sum(change(x, y, y.passes) * n for (x, y), n in pairs.items())
    sign = -1 if total > 0 else 1
    terms: list[Distribution] = []
    for (x, y), n in pairs.items():
        if x.plus(y).mixed:
            terms += [{sign * change(x, y, k): p for k, p in _passes_after(x, y).items()}] * n
    return min(1.0, 2 * _sum_at_most(terms, sign * total))


def established_drops(pairs: Mapping[str, Pair], alpha: float) -> set[str]:
    """The evals that dropped, with a chance of at most `alpha` that any of them did not.

    Tarone's correction: Bonferroni's, but an eval whose passes could not have been split
    unevenly enough to reach the level is not counted as a test.
    """
    tests = Counter(pairs.values())
    floors = {pair: _smallest_p(*pair) for pair in tests}
    count = 1
    while sum(n for pair, n in tests.items() if floors[pair] <= alpha / count) > count:
        count += 1
    dropped = {pair for pair in tests if drop_p(*pair) <= alpha / count}
    return {eval_id for eval_id, pair in pairs.items() if pair in dropped} if dropped else set()


def _smallest_p(before: Score, after: Score) -> float:
    chances = _passes_after(before, after)
    return chances[min(chances)]


def _passes_after(before: Score, after: Score) -> Distribution:
    """Hypergeometric: how the passes of both sides would fall if they were dealt at random."""
    both = before.plus(after)
    ways = _log_choose(both.attempts, after.attempts)
    return {
        k: exp(_log_choose(both.passes, k) + _log_choose(both.failures, after.attempts - k) - ways)
        for k in range(max(0, after.attempts - both.failures), min(both.passes, after.attempts) + 1)
    }


def _signed_sum(size: int, n: int) -> Distribution:
    """The sum of `n` terms that are `size` or `-size` with equal chance."""
    return {size * (2 * k - n): exp(_log_choose(n, k) - n * log(2)) for k in range(n + 1)}


def _log_choose(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def _at_most(chances: Distribution, limit: int) -> float:
    tail = fsum(chance for value, chance in chances.items() if value <= limit)
    # Twelve digits drop the logarithms' rounding, so that 1/20 is not over a level of 0.05.
    return min(1.0, float(f"{tail:.12g}"))


def _sum_at_most(terms: list[Distribution], limit: int) -> float:
    """The chance that the sum of independent terms is at most `limit`."""
    total: Distribution = {0: 1.0}
    steps = 0
    for term in terms:
        steps += len(total) * len(term)
        if steps > EXACT_STEPS and len(terms) > 1:
            return _normal_at_most(terms, limit)
        total = _added(total, term)
    return _at_most(total, limit)


def _added(total: dict[Number, float], term: dict[Number, float]) -> dict[Number, float]:
    """The distribution of the sum of two independent terms."""
    merged: dict[Number, float] = defaultdict(float)
    for value, chance in term.items():
        for so_far, weight in total.items():
            merged[so_far + value] += weight * chance
    return merged


def _normal_at_most(terms: list[Distribution], limit: int) -> float:
    mean = variance = 0.0
    spacing = 0
    for term in terms:
        centre = fsum(value * chance for value, chance in term.items())
        mean += centre
        variance += fsum((value - centre) ** 2 * chance for value, chance in term.items())
        first = next(iter(term))
        spacing = gcd(spacing, *(value - first for value in term))
    return erfc((mean - limit - spacing / 2) / sqrt(2 * variance)) / 2
