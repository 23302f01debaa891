"""Pass rates as the series that static/js/charts.js draws."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from evalyard.model.summary import Rates
from evalyard.results.analysis.trends import TrendPoint
from evalyard.runtime.terminal import printable
from evalyard.viewer import formats, paths

COLOURS = 6


class Headline(NamedTuple):
    """A run's pass rate or, with early exit, its pass@`k`."""

    rate: float | None
    k: int | None = None


def headline(rates: Rates) -> Headline:
    if rates.pass_rate is None:
        for k, rate in rates.pass_at_k.items():
            return Headline(rate, k)
    return Headline(rates.pass_rate)


def series(axis: str, name: str, index: int, points: Iterable[TrendPoint], home: str) -> Any:
    """One experiment's points against `cost` or `time`, without those that have no place."""
    placed = (_point(axis, point, home) for point in points)
    return {
        "name": printable(name),
        "index": index % COLOURS,
        "points": [one for one in placed if one["x"] is not None and one["y"] is not None],
    }


def drawable(axis: str, all_series: Iterable[Any]) -> bool:
    """A trend takes two runs of one experiment."""
    return any(len(one["points"]) >= (2 if axis == "time" else 1) for one in all_series)


def _point(axis: str, point: TrendPoint, home: str) -> dict[str, Any]:
    rate, k = headline(point)
    low, high = point.ci95 or (rate, rate)
    about = f"pass@{k}" if k else f"{formats.percent(low)} – {formats.percent(high)}"
    cost = point.attempt_cost_usd if axis == "cost" else point.cost_usd
    return {
        "x": cost if axis == "cost" else point.started_at.timestamp() * 1000,
        "y": rate,
        "low": low,
        "high": high,
        "href": home + paths.run(point),
        "lines": [
            f"{formats.percent(rate)} ({about})",
            f"{formats.money(cost, point.cost_partial)} · {point.run_id}",
        ],
    }
