"""The pass rates of many runs at once, by the same definitions as a run's summary."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Any

from evalyard.model.run import RunSettings
from evalyard.model.summary import Rates
from evalyard.model.usage import sum_known
from evalyard.results.analysis.tallies import COST_MISSING, COUNTED, Tally, run_rates
from evalyard.results.store.engine import literal
from evalyard.results.store.reader import Results


class TrendPoint(Rates):
    run_id: str
    experiment: str
    started_at: datetime
    errored: int
    cost_usd: float | None
    cost_partial: bool


def trend(
    results: Results, experiment: str | None = None, run_ids: Collection[str] | None = None
) -> list[TrendPoint]:
    """Gives each run's rates and cost: a point for each run and experiment, oldest first.

    Args:
        results: What `open_results` returns.
        experiment: Keep only this experiment's points.
        run_ids: Keep only these runs' points.
    """
    source = results if run_ids is None else results.only(*run_ids)
    chosen = "true" if experiment is None else f"experiment = {literal(experiment)}"
    names = ", ".join(Tally._fields[: len(COUNTED)])
    query = f"""
        select run_id, experiment, count(*), sum(spent), bool_or(missing), {names}
        from (
            select run_id, experiment, sum(recorded_spent_usd) filter (cached_from is null),
                bool_or(missing) filter (cached_from is null),
                {", ".join(COUNTED)}
            from (
                select * replace (if(purpose = 'planned', outcome, null) as outcome),
                    {COST_MISSING} as missing
                from attempts where {chosen}
            ) group by run_id, experiment, eval_id
        ) evals (run_id, experiment, spent, missing, {names}) group by all
    """
    alike: dict[tuple[str, str], dict[tuple[Any, ...], int]] = defaultdict(dict)
    spent: dict[tuple[str, str], list[float | None]] = defaultdict(list)
    partial: set[tuple[str, str]] = set()
    for run_id, name, evals, cost, missing, *counts in source.execute(query).fetchall():
        alike[run_id, name][tuple(counts)] = evals
        spent[run_id, name].append(cost)
        if missing:
            partial.add((run_id, name))

    query = f"""
        select run_id, experiment, started_at, settings, reused, len(eval_ids) as evals
        from runs where {chosen} order by run_id, experiment
    """
    points = []
    for run in source.rows(query):
        key = run["run_id"], run["experiment"]
        settings = RunSettings.model_validate(run["settings"])
        cost = sum_known(spent[key])
        points.append(
            TrendPoint(
                **dict(run_rates(alike[key], settings, evals=run["evals"], reused=run["reused"])),
                run_id=run["run_id"],
                experiment=run["experiment"],
                started_at=run["started_at"],
                errored=sum(Tally(*counts).errored * n for counts, n in alike[key].items()),
                cost_usd=cost,
                cost_partial=cost is not None and key in partial,
            )
        )
    return points
