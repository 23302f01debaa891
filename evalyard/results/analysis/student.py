"""Student's t distribution. Importing SciPy for it would slow every run."""

from functools import lru_cache
from math import exp, lgamma, log


def two_sided_p(t: float, freedom: int) -> float:
    """The chance of a t statistic at least this far from 0."""
    return _beta(freedom / 2, 0.5, freedom / (freedom + t * t))


@lru_cache(maxsize=256)
def critical_t(freedom: int) -> float:
    """The half-width of a 95% interval, in standard errors."""
    low, high = 1.9, 13.0
    while high - low > 1e-7:
        middle = (low + high) / 2
        if two_sided_p(middle, freedom) > 0.05:
            low = middle
        else:
            high = middle
    return high


def _beta(a: float, b: float, x: float) -> float:
    """The regularised incomplete beta function, as a continued fraction by Lentz's method."""
    if not 0 < x < 1:
        return x
    if x > (a + 1) / (a + b + 2):
        return 1 - _beta(b, a, 1 - x)
    fraction, c, d = 1.0, 1.0, 0.0
    for step in range(1, 10_000):
        m = step // 2
        term = -(a + m) * (a + b + m) if step % 2 else m * (b - m)
        term *= x / ((a + step - 1) * (a + step))
        c, d = 1 + term / c, 1 / (1 + term * d)
        fraction *= c * d
        if abs(c * d - 1) < 1e-14:
            break
    scale = lgamma(a + b) - lgamma(a) - lgamma(b) + a * log(x) + b * log(1 - x)
    return exp(scale) / a / fraction
