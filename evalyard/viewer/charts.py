"""Pass rates as the series that static/js/charts.js draws."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from evalyard.model.scores import COST
from evalyard.model.summary import ExperimentSummary, Rates
from evalyard.results.analysis.trends import TrendPoint
from evalyard.runtime.terminal import printable
from evalyard.viewer import formats, paths

COLOURS = 10
"""After so many series they come round again, with other shapes and dashes."""


class Headline(NamedTuple):
    """A run's pass rate or, with early exit, its pass@`k`."""

    rate: float | None
    k: int | None = None


def headline(rates: Rates) -> Headline:
    if rates.pass_rate is None:
        for k, rate in rates.pass_at_k.items():
            return Headline(rate, k)
    return Headline(rates.pass_rate)


def over_time(name: str, index: int, points: Iterable[TrendPoint], home: str) -> Any:
    """One experiment's rate in each of these runs."""
    placed = (
        _point(one, one, one.started_at.timestamp() * 1000, one.run_id, home) for one in points
    )
    return _series(name, index, placed)


def against_cost(index: int, summary: ExperimentSummary, home: str) -> Any:
    """One run's rate against the cost that its row shows."""
    cost = attempt_cost(summary)
    about = f"{formats.money(cost)} · {summary.run.run_id}"
    return _series(summary.experiment, index, [_point(summary, summary.run, cost, about, home)])


def attempt_cost(summary: ExperimentSummary) -> float | None:
    """The agent's mean cost for one attempt, which holds across `runs`, judges and reruns."""
    return summary.scores[COST].value if COST in summary.scores else None


def drawable(axis: str, all_series: Iterable[Any]) -> bool:
    """A trend takes two runs of one experiment."""
    return any(len(one["points"]) >= (2 if axis == "time" else 1) for one in all_series)


def _series(name: str, index: int, points: Iterable[dict[str, Any]]) -> Any:
    return {
        "name": printable(name),
        "index": index % COLOURS,
        "round": index // COLOURS,
        "points": [one for one in points if one["x"] is not None and one["y"] is not None],
    }


def _point(rates: Rates, run: paths.Part, x: float | None, about: str, home: str) -> dict[str, Any]:
    rate, k = headline(rates)
    low, high = rates.ci95 or (rate, rate)
    interval = f"pass@{k}" if k else f"{formats.percent(low)} – {formats.percent(high)}"
    return {
        "x": x,
        "y": rate,
        "low": low,
        "high": high,
        "href": home + paths.run(run),
        "lines": [f"{formats.percent(rate)} ({interval})", about],
    }
