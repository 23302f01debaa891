"""A judge's pass rate, corrected by a random sample of labels: PPI++ (arXiv 2311.01453)."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from math import fsum
from typing import NamedTuple

from evalyard.results.analysis.statistics import wilson
from evalyard.results.analysis.student import critical_t

FEWEST_LABELS = 2


class Corrected(NamedTuple):
    rate: float
    ci95: tuple[float, float]


def judged_rate(evals: Sequence[Hashable], grades: Sequence[bool]) -> float:
    """The share of passes, taken within each eval first. `evals` has each grade's eval."""
    sizes = Counter(evals)
    passes = Counter(name for name, passed in zip(evals, grades, strict=True) if passed)
    return fsum(count / sizes[name] for name, count in passes.items()) / len(sizes)


def corrected_rate(
    evals: Sequence[Hashable], grades: Sequence[bool], labels: Mapping[int, bool]
) -> Corrected | None:
    """`labels` has the truth about a random sample of the grades, by their index.

    The labels' mean is moved by as much as the judge passes more, or less, of everything than of
    the sample, times how well the judge predicts the labels. A useless judge moves nothing.
    """
    count = len(labels)
    if count < FEWEST_LABELS:
        return None
    sizes = Counter(evals)
    inverse_sizes = [1 / sizes[evals[index]] for index in labels]
    total = fsum(inverse_sizes)
    weights = [inverse / total for inverse in inverse_sizes]
    said, truth = [float(grades[index]) for index in labels], list(map(float, labels.values()))

    def centred(values: list[float]) -> tuple[float, list[float]]:
        mean = fsum(weight * value for weight, value in zip(weights, values, strict=True))
        return mean, [value - mean for value in values]

    (said_mean, said), (truth_mean, truth) = centred(said), centred(truth)
    rows = list(zip(weights, said, truth, strict=True))
    spread = fsum(weight * x * x for weight, x, _ in rows)
    power = 0.0  # The paper's lambda.
    if spread > 1e-12:
        power = _share(fsum(weight * x * y for weight, x, y in rows) / spread)
    rate = _share(truth_mean + power * (judged_rate(evals, grades) - said_mean))

    # Two errors add up. The labels are a sample of the grades: one more disagreement is imagined,
    # lest a few labels agree by luck. The evals are a sample too, and repeats add nothing to it.
    residual = fsum((weight * (y - power * x)) ** 2 for weight, x, y in rows) + 1 / count**2
    of_labels = (1 - count / len(grades)) * residual * count / max(1, count - 2)
    moderate = (rate * count + 1) / (count + 2)
    trials = 1 / (of_labels / (moderate * (1 - moderate)) + 1 / len(sizes))
    return Corrected(rate, wilson(rate, trials, critical_t(min(count, len(sizes) + 1))))


def _share(value: float) -> float:
    return min(1.0, max(0.0, value))
