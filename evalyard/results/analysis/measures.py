"""Each eval's scores, metrics, cost, tokens and latency in a run."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from math import fsum

from evalyard.model.evidence import Better
from evalyard.model.run import RunRecord
from evalyard.model.scores import COST, LATENCIES, TOKENS, Interval, ScoreKind, ScoreSummary
from evalyard.results.analysis import statistics
from evalyard.results.analysis.tallies import TELLING
from evalyard.results.store import lineage
from evalyard.results.store.engine import literal
from evalyard.results.store.reader import Results
from evalyard.results.store.schema import TOKEN_COLUMNS

TREND_RUNS = 8
TREND_ATTEMPTS = 100_000
"""A trend goes back fewer runs where they would have more attempts than this."""

Sample = tuple[float, int, float]
"""The mean, the count and the variance of one eval's values."""


@dataclass(frozen=True)
class Series:
    """One score in one run."""

    kind: ScoreKind
    better: Better
    samples: dict[str, Sample]
    sources: dict[str, str] = field(default_factory=dict)
    """Its assertion's source in each eval where only a number tells it from its namesakes."""

    @cached_property
    def means(self) -> list[float]:
        return [sample[0] for sample in self.samples.values()]

    @property
    def value(self) -> float:
        return fsum(self.means) / len(self.means)

    @property
    def is_share(self) -> bool:
        """A score, or a metric that looks like one. Its range tells how far unseen values go."""
        if self.kind != "metric":
            return self.kind == "score"
        top = max(self.means)
        return min(self.means) >= 0 and (top == 0 or 0.1 <= top <= 1)

    def only(self, eval_ids: Iterable[str]) -> "Series":
        known = self.samples
        return replace(self, samples={name: known[name] for name in eval_ids if name in known})

    def interval(self) -> Interval:
        if self.is_share:
            return statistics.score_interval(self.means)
        low, high = statistics.mean_interval(self.means)
        if low is not None and self.kind == "resource":
            low = max(low, 0.0)
        return low, high


@dataclass(frozen=True)
class Latencies:
    """How long the agent took over the turns of each attempt, in seconds."""

    by_eval: dict[str, list[float]]

    @cached_property
    def ordered(self) -> list[float]:
        return sorted(chain.from_iterable(self.by_eval.values()))

    def only(self, eval_ids: Iterable[str]) -> "Latencies":
        known = self.by_eval
        kept = {name: known[name] for name in eval_ids if name in known}
        return self if len(kept) == len(known) else Latencies(kept)

    def interval(self, share: float) -> Interval:
        return statistics.percentile_interval(self.ordered, share, len(self.by_eval))


@dataclass(frozen=True)
class Measured:
    """All that one run measured. Nothing in it is empty but perhaps `latencies`."""

    series: dict[str, Series] = field(default_factory=dict)
    latencies: Latencies = field(default_factory=lambda: Latencies({}))
    trends: dict[str, tuple[float, ...]] = field(default_factory=dict)

    def only(self, eval_ids: Collection[str]) -> "Measured":
        parts = ((name, one.only(eval_ids)) for name, one in self.series.items())
        return Measured({n: one for n, one in parts if one.samples}, self.latencies.only(eval_ids))

    def values(self) -> dict[str, float]:
        found = {name: one.value for name, one in self.series.items()}
        if ordered := self.latencies.ordered:
            found |= {name: statistics.percentile(ordered, q) for name, q in LATENCIES.items()}
        return found

    def summaries(self) -> dict[str, ScoreSummary]:
        found = {}
        for name, value in self.values().items():
            one = self.series.get(name)
            found[name] = ScoreSummary(
                kind=one.kind if one else "resource",
                better=one.better if one else "lower",
                value=value,
                ci95=one.interval() if one else self.latencies.interval(LATENCIES[name]),
                evals=len(one.samples if one else self.latencies.by_eval),
                trend=self.trends.get(name, ()),
            )
        return found


def measure_with_trends(
    results: Results, run: RunRecord, other: RunRecord | None
) -> tuple[Measured, Measured]:
    """What `other` measured, and what `run` did with the trend of each score up to it."""
    recent = islice(results.outlines(run.experiment, before=run.run_id), 2 * TREND_RUNS)
    earlier = [one for one in recent if one.is_whole and lineage.precedes(one, run)]
    affordable = TREND_ATTEMPTS // max(1, len(run.eval_ids) * run.settings.runs)
    earlier = earlier[: max(1, min(TREND_RUNS - 1, affordable))]
    akin = [other] if other and other.experiment == run.experiment else []
    measured = measure_runs(results, [run, *earlier, *akin])
    values = [measured[one.run_id].values() for one in (*reversed(earlier), run)]
    trends = {name: tuple(one[name] for one in values if name in one) for name in values[-1]}
    latest = replace(measured[run.run_id], trends=trends)
    if other is None:
        return Measured(), latest
    return (measured if akin else measure_runs(results, [other]))[other.run_id], latest


def measure_runs(
    results: Results, runs: Sequence[RunRecord], purposes: Sequence[str] = ("planned",)
) -> dict[str, Measured]:
    """What several runs of one experiment measured in attempts of these purposes, by run id."""
    found = {run.run_id: Measured() for run in runs}
    if not runs:
        return found
    source = results.only(*found)
    experiment = f"experiment = {literal(runs[0].experiment)}"
    attempts = f"""
        from attempts
        where {experiment} and purpose in ({", ".join(map(literal, purposes))}) and {TELLING}
    """
    query = _QUERY.format(attempts=attempts, experiment=experiment)
    for run_id, name, kind, better, ids, *columns in source.execute(query).fetchall():
        means, counts, variances, sources, seconds = columns
        series = found[run_id].series
        if kind == "latency":
            found[run_id].latencies.by_eval.update(zip(ids, seconds, strict=True))
            continue
        samples = dict(zip(ids, zip(means, counts, variances, strict=True), strict=True))
        # Evals that disagree on a metric's direction cannot mean the same thing by it.
        label = f"{name} ({better} is better)" if name in series else name
        series[label] = Series(kind, better, samples, dict(sources or ()))
    return found


_FIGURES = "avg({0}) as mean, count({0}) as n, var_pop({0}) as variance"
_TOKENS = f"list_sum([{', '.join(TOKEN_COLUMNS)}])"
_COST = "if(cost_partial and outcome <> 'errored', null, cost_usd)"
# The first release gave a Harbor reward its name as its source, having no `named`.
_NAMED = "coalesce(named or source = name, false)"
_QUERY = f"""
    with counted as (
        select run_id, eval_id, attempt, {_COST} as cost, {_TOKENS}::double as tokens {{attempts}}
    ), scored as (
        select run_id, eval_id, name, position, score, better, {_NAMED} as given,
            if(given, '', source) as site,
            if(given, 1, row_number() over (
                partition by run_id, eval_id, attempt, name, source order by position
            )) as repeat
        from assertions semi join counted using (run_id, eval_id, attempt)
        where {{experiment}} and (severity = 'soft' or {_NAMED})
    ), numbered as (
        select run_id, eval_id, name, better, {_FIGURES.format("score")},
            row_number() over namesakes as number,
            if(count(*) over namesakes > 1 and not given, site, null) as source
        from scored group by run_id, eval_id, name, better, given, site, repeat
        window namesakes as (
            partition by run_id, eval_id, name order by given desc, min(position), site
            rows between unbounded preceding and unbounded following
        )
    ), samples as (
        select run_id, eval_id, if(number = 1, name, name || ' #' || number) as name,
            if(better is null, 'score', 'metric') as kind, coalesce(better, 'higher') as better,
            mean, n, variance, source, null::double[] as seconds
        from numbered where n > 0
        union all
        select run_id, eval_id, '{COST}', 'resource', 'lower', {_FIGURES.format("cost")}, null, null
        from counted where cost is not null group by run_id, eval_id
        union all
        select run_id, eval_id, '{TOKENS}', 'resource', 'lower', {_FIGURES.format("tokens")},
            null, null
        from counted where tokens is not null group by run_id, eval_id
        union all
        select run_id, eval_id, '', 'latency', 'lower', null, null, null, null, list(took) from (
            select run_id, eval_id, sum(duration_s) as took
            from turns semi join counted using (run_id, eval_id, attempt)
            where {{experiment}} group by run_id, eval_id, attempt
        ) group by run_id, eval_id
    )
    select run_id, name, min(kind) as kind, better, list(eval_id), list(mean), list(n),
        list(variance), list([eval_id, source]) filter (source is not null), list(seconds)
    from samples group by run_id, name, better order by min(kind) = 'resource', name, better
"""
"""Assertions that share a name within an eval are numbered, unless the eval gave them the name."""
