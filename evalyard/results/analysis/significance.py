"""Permutation tests. They are computed, never sampled, so equal data gives an equal p-value."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from math import erfc, exp, fsum, gcd, lcm, lgamma, log, sqrt

from evalyard.results.analysis.statistics import Score

Distribution = dict[int, float]
Pair = tuple[Score, Score]
"""One eval's score before and after."""

EXACT_STEPS = 300_000
"""Past this much arithmetic a sum has so many terms that the normal curve stands in for it."""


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
        merged: Distribution = defaultdict(float)
        for value, chance in term.items():
            for so_far, weight in total.items():
                merged[so_far + value] += weight * chance
        total = merged
    return _at_most(total, limit)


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
