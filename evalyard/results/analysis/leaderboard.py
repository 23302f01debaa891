"""Ranks a run's experiments by quality, and marks the ties and the good buys."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import fsum, inf
from statistics import fmean
from typing import NamedTuple

from evalyard.model.evidence import Better
from evalyard.model.leaderboard import Leaderboard, LeaderboardRow, RaceResult
from evalyard.model.scores import COST, LATENCY, PASS_RATE, Interval
from evalyard.model.summary import ExperimentSummary
from evalyard.results.analysis.measures import Measured, Series
from evalyard.results.analysis.rivals import leads, merits, race_level, told_apart, worst_of
from evalyard.results.analysis.significance import mean_paired_p
from evalyard.results.analysis.statistics import Score, rate_interval
from evalyard.results.analysis.tallies import Tallies
from evalyard.scoring.verdict import unfinished

ByEval = dict[str, float]
_SAME_COST = 1.01
"""Costs that are within this factor count as equal."""


class Summarised(NamedTuple):
    """An experiment's summary, with the figures of each eval that it was drawn from."""

    summary: ExperimentSummary
    tallies: Tallies
    measured: Measured

    @property
    def id(self) -> str:
        return self.summary.experiment


class _Quality(NamedTuple):
    """One metric for each experiment that has it."""

    metric: str
    better: Better
    values: dict[str, ByEval]
    intervals: dict[str, Interval]

    @property
    def sign(self) -> int:
        return 1 if self.better == "higher" else -1


def rank(parts: Sequence[Summarised]) -> Leaderboard | None:
    """`None` where there is nothing to rank: one experiment, or no eval that two have measured."""
    if len(parts) < 2:
        return None
    raced = parts[0].summary.run.settings.race
    quality = _quality(parts, raced) if raced else _default_quality(parts)
    measured = Counter(name for own in quality.values.values() for name in own)
    is_matrix = all(part.summary.run.settings.matrix for part in parts)
    if max(measured.values(), default=0) < 2 and not (raced or is_matrix):
        return None
    signed = {
        part.id: {name: quality.sign * v for name, v in quality.values.get(part.id, {}).items()}
        for part in parts
    }
    staying = {part.id for part in parts if part.summary.run.status != "eliminated"}
    merit = merits({id: signed[id] for id in staying or signed})
    costs = {part.id: _costs(part) for part in parts}
    price = {id: fmean(own.values()) if own else inf for id, own in costs.items()}
    best = min(merit, key=lambda id: (-merit[id], price[id], id))

    ahead = {id: list(leads(own, signed[best]).values()) for id, own in signed.items()}
    lead = {id: round(fmean(own), 12) for id, own in ahead.items() if own}
    p_values = {id: mean_paired_p(ahead[id]) for id in lead if id != best}
    if raced:
        apart = {id for id, p in p_values.items() if p < race_level(len(ahead[id]))}
    else:
        apart = set(told_apart(p_values))
    judged = {id for id in lead if merit.get(id) != -inf}
    frontier = _frontier({id: lead[id] for id in judged}, costs)

    def place(part: Summarised) -> tuple[object, ...]:
        id = part.id
        return id not in judged, -merit.get(id, -inf), -lead.get(id, -inf), price[id], id

    rows = []
    for part in sorted(parts, key=place):
        id, own = part.id, quality.values.get(part.id)
        latency = part.summary.scores.get("latency_p50_s")
        rows.append(
            LeaderboardRow(
                experiment=id,
                status=part.summary.run.status,
                evals=len(own or ()),
                value=fmean(own.values()) if own else None,
                ci95=quality.intervals.get(id, (None, None)),
                difference=quality.sign * lead[id] + 0.0 if id in lead else None,
                p_value=p_values.get(id),
                cost_usd=price[id] if costs[id] else None,
                latency_s=latency.value if latency else None,
                tied_with_best=id in lead and id in staying and id not in apart,
                on_frontier=id in frontier,
            )
        )
    race = _race_result(parts, rows, judged >= staying) if raced else None
    return Leaderboard(metric=quality.metric, better=quality.better, rows=tuple(rows), race=race)


def _default_quality(parts: Sequence[Summarised]) -> _Quality:
    """The pass rate or, where the evals only score, their first score."""
    passes = _quality(parts, PASS_RATE)
    scores = (
        name
        for part in parts
        for name, one in part.measured.series.items()
        if one.kind != "resource"
    )
    if any(part.summary.attempts.passed > part.summary.attempts.scored_only for part in parts):
        return passes
    name = next(scores, None)
    return _quality(parts, name) if name else passes


def _quality(parts: Sequence[Summarised], metric: str) -> _Quality:
    """An experiment that reused passes from the cache has no value: it would be too high."""
    fresh = [part for part in parts if not part.summary.run.reused]
    if metric == PASS_RATE:
        return _pass_rates(fresh)
    series = {part.id: one for part in fresh if (one := _series(part.measured, metric))}
    if not series:
        return _Quality(metric, "higher", {}, {})
    first = next(iter(series.values()))
    if first.kind != "resource":
        series = _with_breakdowns(fresh, series)
    values = {id: dict(zip(one.samples, one.means, strict=True)) for id, one in series.items()}
    intervals = {id: one.interval() for id, one in series.items()}
    return _Quality(metric, first.better, values, intervals)


def _pass_rates(parts: Sequence[Summarised]) -> _Quality:
    """Early exit leaves only pass@k, which can be held only against the same pass@k."""
    settings = [part.summary.run.settings for part in parts]
    ks = [one.runs if one.early_exit else 1 for one in settings]
    k = min(ks, default=1)
    quality = _Quality(f"pass@{k}" if k > 1 else PASS_RATE, "higher", {}, {})
    for part, own, own_k in zip(parts, settings, ks, strict=True):
        scores = {name: one.evidence for name, one in part.tallies.items() if one.evidence.attempts}
        if k > 1:
            scores = {
                name: Score(min(1, score.passes), 1)
                for name, score in scores.items()
                if score.passes or not unfinished(part.tallies[name], own)
            }
        if scores and own_k == k:
            quality.values[part.id] = {name: score.rate for name, score in scores.items()}
            quality.intervals[part.id] = rate_interval(Counter(scores.values()))
    return quality


def _series(measured: Measured, metric: str) -> Series | None:
    if metric == LATENCY and (took := measured.latencies.by_eval):
        samples = {name: (fmean(own), len(own), 0.0) for name, own in took.items()}
        return Series("resource", "lower", samples)
    return measured.series.get(metric)


def _with_breakdowns(
    parts: Sequence[Summarised], series: Mapping[str, Series]
) -> dict[str, Series]:
    """An attempt that failed before it was scored counts as the worst, or crashing would pay."""
    first = next(iter(series.values()))
    sign = 1 if first.better == "higher" else -1
    worst = sign * worst_of(sign * mean for one in series.values() for mean in one.means)
    scored = dict.fromkeys(name for one in series.values() for name in one.samples)
    filled = {}
    for part in parts:
        samples = dict(series[part.id].samples) if part.id in series else {}
        for name in scored.keys() & part.tallies.keys():
            tally, (mean, count, _) = part.tallies[name], samples.get(name, (0.0, 0, 0.0))
            unscored = tally.evidence.attempts + tally.scored_only - count
            if (broken := min(tally.evidence.failures, unscored)) > 0:
                total = count + broken
                samples[name] = (mean * count + worst * broken) / total, total, 0.0
        if samples:
            filled[part.id] = Series(first.kind, first.better, samples)
    return filled


def _costs(part: Summarised) -> ByEval:
    series = part.measured.series.get(COST)
    return dict(zip(series.samples, series.means, strict=True)) if series else {}


def _frontier(lead: Mapping[str, float], costs: Mapping[str, ByEval]) -> set[str]:
    """Those that no other beats on both quality and cost. An unknown cost earns no place."""
    priced = [id for id in sorted(lead) if costs[id]]
    # Evals differ in cost, so each cost is taken as a share of one experiment's on the same evals.
    yardstick = max((costs[id] for id in priced if any(costs[id].values())), key=len, default={})
    price = {}
    for id in priced:
        whole = fsum(yardstick.get(name, 0) for name in costs[id])
        own = fsum(cost for name, cost in costs[id].items() if name in yardstick)
        price[id] = own / whole if whole else fsum(costs[id].values())

    def beats(one: str, other: str) -> bool:
        if lead[one] == lead[other]:
            return price[one] * _SAME_COST < price[other]
        return lead[one] > lead[other] and price[one] <= price[other] * _SAME_COST

    return {id for id in priced if not any(beats(other, id) for other in priced)}


def _race_result(
    parts: Sequence[Summarised], rows: Sequence[LeaderboardRow], all_judged: bool
) -> RaceResult:
    made = planned = 0
    saved = []
    for part in parts:
        summary = part.summary
        own = len(summary.run.eval_ids) * summary.run.settings.runs
        spared = summary.attempts.unfinished
        made, planned = made + own - spared, planned + own
        if summary.run.status == "eliminated" and summary.cost_usd is not None and own > spared:
            saved.append(summary.cost_usd / (own - spared) * spared)
    counts = RaceResult(
        attempts=made, planned_attempts=planned, saved_usd=sum(saved) if saved else None
    )
    finished = all(row.status in ("completed", "eliminated") for row in rows)
    graded = any(part.summary.attempts.passed + part.summary.attempts.failed for part in parts)
    if not (finished and all_judged and graded):
        return counts
    winner, *rivals = rows
    runner_up = rivals[0]
    if runner_up.status == "eliminated":  # The last to go is the one that was clearly beaten.
        runner_up = max(rivals, key=lambda row: row.evals)
    found = {
        "winner": winner.experiment,
        "runner_up": runner_up.experiment,
        "clear": not any(row.tied_with_best for row in rivals),
    }
    return counts.model_copy(update=found)
