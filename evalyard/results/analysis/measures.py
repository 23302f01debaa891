"""Each eval's scores, metrics, cost, tokens and latency in a run."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from math import fsum
from typing import Any

from evalyard.model.evidence import Better
from evalyard.model.run import RunRecord
from evalyard.model.scores import COST, LATENCIES, TOKENS, Interval, ScoreKind, ScoreSummary
from evalyard.results.analysis import statistics
from evalyard.results.analysis.tallies import TELLING
from evalyard.results.store import lineage
from evalyard.results.store.engine import literal
from evalyard.results.store.reader import Results
from evalyard.results.store.schema import TOKEN_COLUMNS, recorded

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
    """Each list is sorted."""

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


def measure_pair(
    results: Results, other: RunRecord | None, run: RunRecord, *, trends: bool
) -> tuple[Measured, Measured]:
    """What `other` and `run` measured. With `trends`, the latter has each score's up to it."""
    earlier = _trend_runs(results, run) if trends else []
    akin = [other] if other and other.experiment == run.experiment else []
    measured = measure_runs(results, [run, *earlier, *akin])
    latest = measured[run.run_id]
    if trends:
        values = [measured[one.run_id].values() for one in (*reversed(earlier), run)]
        for name in values[-1]:
            latest.trends[name] = tuple(one[name] for one in values if name in one)
    if other is None:
        return Measured(), latest
    return (measured if akin else measure_runs(results, [other]))[other.run_id], latest


def _trend_runs(results: Results, run: RunRecord) -> list[RunRecord]:
    """The last few whole runs of its history, newest first."""
    recent = islice(results.outlines(run.experiment, before=run.run_id), 2 * TREND_RUNS)
    earlier = [one for one in recent if one.is_whole and lineage.precedes(one, run)]
    affordable = TREND_ATTEMPTS // max(1, len(run.eval_ids) * run.settings.runs)
    return earlier[: max(1, min(TREND_RUNS - 1, affordable))]


def measure_runs(
    results: Results, runs: Sequence[RunRecord], purposes: Sequence[str] = ("planned",)
) -> dict[str, Measured]:
    """What several runs of one experiment measured in attempts of these purposes, by run id."""
    found = {run.run_id: Measured() for run in runs}
    if not runs:
        return found
    source = results.of(runs[0].experiment).only(*found)
    experiment = f"experiment = {literal(runs[0].experiment)}"
    counts = f"purpose in ({', '.join(map(literal, purposes))}) and {TELLING}"

    def counted(table: str) -> str:
        """Most attempts count, so it is quicker to name those that do not."""
        return f"""
            from {table} anti join (
                from attempts where {experiment} and ({counts}) is not true
            ) using (run_id, eval_id, attempt) where {experiment}
        """

    for run_id, name, *row in _scores(source, counted("assertions")):
        series = found[run_id].series
        better, is_metric, ids, *figures, sources = row
        # Evals that disagree on a metric's direction cannot mean the same thing by it.
        label = f"{name} ({better} is better)" if name in series else name
        kind: ScoreKind = "metric" if is_metric else "score"
        series[label] = Series(kind, better, _samples(ids, *figures), dict(sources or ()))
    for run_id, ids, *figures in source.execute(
        _resources(f"{experiment} and {counts}")
    ).fetchall():
        for name, columns in {COST: figures[:3], TOKENS: figures[3:]}.items():
            if samples := _samples(ids, *columns):
                found[run_id].series[name] = Series("resource", "lower", samples)
    replayed = {run.run_id for run in runs if run.replayed}  # They waited for no model.
    for run_id, ids, seconds in source.execute(_latencies(counted("turns"))).fetchall():
        if run_id not in replayed:
            found[run_id].latencies.by_eval.update(zip(ids, seconds, strict=True))
    return found


def _samples(ids: list[str], *figures: list[Any]) -> dict[str, Sample]:
    rows = zip(ids, zip(*figures, strict=True), strict=True)
    return {eval_id: sample for eval_id, sample in rows if sample[1]}


def _figures(column: str) -> str:
    return f"avg({column}) as mean, count({column}) as n, var_pop({column}) as variance"


def _scores(results: Results, assertions: str) -> list[tuple[Any, ...]]:
    """A row for each score of each run. Numbering namesakes is slow, and seldom needed."""
    # The first release had no `named`, and gave a Harbor reward its name as its source.
    scored = f"""
        select run_id, eval_id, attempt, name, position, score, better, source,
            coalesce(named or source = name, false) as given
        {assertions} and (severity = 'soft' or named or source = name)
    """
    plain = f"""
        select run_id, eval_id, name, better, {_figures("score")}, null::varchar as source,
            min(position) < max(position) and not bool_and(given) as repeated
        from ({scored}) group by run_id, eval_id, name, better
    """
    numbered = f"""
        select run_id, eval_id, better, {_figures("score")}, false as repeated,
            if(count(*) over namesakes > 1 and not given, site, null) as source,
            concat(shared, ' #' || nullif(row_number() over namesakes, 1)) as name
        from (
            select * rename (name as shared), if(given, '', source) as site,
                if(given, 1, row_number() over (
                    partition by run_id, eval_id, attempt, name, source order by position
                )) as repeat
            from ({scored})
        ) group by run_id, eval_id, shared, better, given, site, repeat
        window namesakes as (
            partition by run_id, eval_id, shared order by given desc, min(position), site
            rows between unbounded preceding and unbounded following
        )
    """
    for samples in (plain, numbered):
        rows = results.execute(f"""
            select bool_or(repeated), run_id, name, coalesce(better, 'higher') as direction,
                count(better) > 0, list(eval_id), list(mean), list(n), list(variance),
                list([eval_id, source]) filter (source is not null)
            from ({samples}) where n > 0 group by run_id, name, direction order by name, direction
        """).fetchall()
        if not any(row[0] for row in rows):
            break
    return [row[1:] for row in rows]


def _resources(condition: str) -> str:
    cost = "if(cost_partial and outcome <> 'errored', null, recorded_cost_usd)"
    tokens = f"list_sum([{', '.join(map(recorded, TOKEN_COLUMNS))}])::double"
    return f"""
        select run_id, list(columns(* exclude (run_id))) from (
            select run_id, eval_id, {_figures("cost")}, {_figures("tokens")} from (
                select run_id, eval_id, {cost} as cost, {tokens} as tokens
                from attempts where {condition}
            ) where cost is not null or tokens is not null group by run_id, eval_id
        ) group by run_id
    """


def _latencies(turns: str) -> str:
    return f"""
        select run_id, list(eval_id), list(seconds) from (
            select run_id, eval_id, list_sort(list(took)) as seconds from (
                select run_id, eval_id, sum(duration_s) as took {turns}
                group by run_id, eval_id, attempt
            ) group by run_id, eval_id
        ) group by run_id
    """
