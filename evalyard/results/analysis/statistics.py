"""Rates, means, percentiles and their intervals. Evals, not attempts, are the independent units."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import cbrt, ceil, floor, fsum, inf, sqrt
from typing import NamedTuple

from evalyard.model.scores import Interval
from evalyard.model.summary import Rates
from evalyard.results.analysis.student import critical_t

Z95 = 1.959963984540054
DOUBT = 2
"""How many all-or-nothing evals are imagined beside the real ones, lest a few agree by luck."""


class Score(NamedTuple):
    """An eval's passes out of the attempts that count."""

    passes: int
    attempts: int

    @property
    def failures(self) -> int:
        return self.attempts - self.passes

    @property
    def rate(self) -> float:
        return self.passes / self.attempts

    @property
    def mixed(self) -> bool:
        return 0 < self.passes < self.attempts

    def plus(self, other: "Score") -> "Score":
        return Score(self.passes + other.passes, self.attempts + other.attempts)


Scores = Mapping[Score, int]
"""How many evals have each score. There are few distinct ones, however large the suite."""


def rates(scores: Scores) -> Rates:
    evals = sum(scores.values())
    if not evals:
        return Rates()
    mean, squares = _moments(scores)
    ks = range(1, min(score.attempts for score in scores) + 1)
    none_pass = _all_drawn({Score(s.failures, s.attempts): n for s, n in scores.items()}, ks)
    return Rates(
        evals=evals,
        pass_rate=mean,
        stderr=sqrt(squares / (evals - 1) / evals) if evals > 1 else None,
        ci95=rate_interval(scores),
        pass_at_k={k: 1 - chance for k, chance in none_pass.items()} | {1: mean},
        pass_hat_k=_all_drawn(scores, ks),
    )


def _moments(scores: Scores) -> tuple[float, float]:
    """The mean of the evals' rates, and the sum of their squared deviations from it."""
    mean = fsum(score.rate * n for score, n in scores.items()) / sum(scores.values())
    return mean, fsum((score.rate - mean) ** 2 * n for score, n in scores.items())


def _all_drawn(scores: Scores, ks: range) -> dict[int, float]:
    """The mean of C(c,k)/C(n,k) for each k, as a running product."""
    evals = sum(scores.values())
    weights = {score: float(n) for score, n in scores.items()}
    means = {}
    for k in ks:
        for score in weights:
            weights[score] *= max(0, score.passes - k + 1) / (score.attempts - k + 1)
        means[k] = fsum(weights.values()) / evals
    return means


def rate_interval(scores: Scores) -> tuple[float, float]:
    """Wilson's interval. With repeats it is taken on the effective number of attempts.

    That number lies between the count of evals, when each always passes or always fails, and the
    count of attempts, when they are all alike.
    """
    evals = sum(scores.values())
    attempts = sum(score.attempts * n for score, n in scores.items())
    mean, squares = _moments(scores)
    if attempts == evals:
        return wilson(mean, evals, Z95)
    return _share_interval(mean, squares, evals, attempts)


def _share_interval(mean: float, squares: float, evals: int, most: float) -> tuple[float, float]:
    """Wilson's interval on as many trials, up to `most`, as would vary like these evals."""
    spread = 1.0
    if 0 < mean < 1 and evals > 1:
        observed = squares / (evals - 1) / (mean * (1 - mean))
        # Near 0% or 100% the spread hangs on a few rare evals, which a sample can easily miss.
        trust = 2 * min(mean, 1 - mean) * (evals - 1)
        spread = min(1, (trust * observed + DOUBT) / (trust + DOUBT))
    return wilson(mean, min(most, evals / spread), _student95(evals - 1 + DOUBT))


def wilson(rate: float, size: float, z: float) -> tuple[float, float]:
    """Wilson's interval for a rate in this many trials, `z` standard errors to each side."""
    centre = (rate + z * z / (2 * size)) / (1 + z * z / size)
    half = z * sqrt(rate * (1 - rate) / size + (z / (2 * size)) ** 2) / (1 + z * z / size)
    return (centre - half if rate > 0 else 0.0), (centre + half if rate < 1 else 1.0)


def _student95(freedom: int) -> float:
    """The first two terms of the t quantile's expansion: importing scipy would slow every run."""
    return Z95 + (Z95**3 + Z95) / (4 * freedom)


def difference_interval(differences: Mapping[float, int]) -> tuple[float, float]:
    """An interval for the mean of paired differences, given how many evals have each.

    One imagined eval gains everything and one loses everything (Bonett and Price's adjustment),
    so that runs which happen to agree do not get an interval of no width.
    """
    padded = Counter(differences) + Counter({-1.0: 1, 1.0: 1})
    size = padded.total()
    centre = fsum(value * n for value, n in padded.items()) / size
    half = Z95 * sqrt(fsum((value - centre) ** 2 * n for value, n in padded.items())) / size
    return max(-1.0, centre - half), min(1.0, centre + half)


def score_interval(values: Sequence[float]) -> tuple[float, float]:
    """For the mean of scores from 0 to 1, one for each eval. It is a rate's interval."""
    mean = fsum(values) / len(values)
    return _share_interval(mean, fsum([(value - mean) ** 2 for value in values]), len(values), inf)


def mean_interval(values: Sequence[float]) -> Interval:
    """Student's interval for a mean in any unit, stretched on the side of a long tail.

    The stretch is Hall's transformation. A small sample mostly lacks the tail that it came from,
    so its skewness is taken a standard error further than it shows.
    """
    size = len(values)
    if size < 2:
        return None, None
    mean = fsum(values) / size
    variance = fsum([(value - mean) ** 2 for value in values]) / (size - 1)
    if variance < 1e-200:
        return mean, mean
    skewness = fsum([(value - mean) ** 3 for value in values]) / size / variance**1.5
    error, t = sqrt(variance / size), critical_t(size - 1)
    return mean - error * _reach(t, -skewness, size), mean + error * _reach(t, skewness, size)


def _reach(t: float, skewness: float, size: int) -> float:
    """How many standard errors above the mean its interval ends."""
    lean = (skewness + sqrt(6 / size)) / sqrt(size)
    if lean < 1e-9:
        return t
    return 3 / lean * (1 - cbrt(1 - lean * (t + lean / 6)))


def percentile(ordered: Sequence[float], share: float) -> float:
    """Of sorted values, interpolated between the two nearest."""
    position = (len(ordered) - 1) * share
    below, above = ordered[floor(position)], ordered[ceil(position)]
    return below + (above - below) * (position % 1)


def percentile_interval(ordered: Sequence[float], share: float, evals: int) -> Interval:
    """The values between whose ranks it lies, if only the `evals` are independent.

    An end is open where even the extreme value is too likely to fall short of it.
    """
    half = Z95 * sqrt(share * (1 - share) / evals) + 0.5 / evals
    low = high = None
    if (1 - share) ** evals <= 0.025:
        low = ordered[max(0, ceil((share - half) * len(ordered)) - 1)]
    if share**evals <= 0.025:
        high = ordered[min(len(ordered) - 1, floor((share + half) * len(ordered)))]
    return low, high
