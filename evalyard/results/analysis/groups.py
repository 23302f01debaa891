"""`--by`: splits a run's evals by their tags, or by a column of their rows."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from evalyard.model.errors import UsageError, did_you_mean
from evalyard.model.run import RunRecord
from evalyard.results.store.engine import literal
from evalyard.results.store.reader import Results

MOST_GROUPS = 1000
NO_VALUE = "(none)"


def group_evals(results: Results, runs: Sequence[RunRecord], by: str) -> dict[str, list[str]]:
    """The ids of the evals that have each value. A later run's value replaces an earlier one's.

    An eval with a list, as of tags, is in the group of each item. `metadata` counts as columns.
    """
    values: dict[str, Any] = {}
    for run in runs:
        values |= _values(results, run, by)
    if not values:
        raise UsageError(_unknown(results, runs[-1], by))
    groups = defaultdict(list)
    for eval_id in dict.fromkeys(name for run in runs for name in run.eval_ids):
        value = values.get(eval_id)
        items = value if isinstance(value, list) and value else [value]
        for label in dict.fromkeys(map(_label, items)):
            groups[label].append(eval_id)
    if len(groups) > MOST_GROUPS:
        raise UsageError(
            f"--by {by} gives {len(groups):,} groups, and the most is {MOST_GROUPS:,}. "
            "Choose a column with fewer values, or use `evalyard sql`."
        )
    return {label: groups[label] for label in sorted(groups, key=_order)}


def _values(results: Results, run: RunRecord, by: str) -> dict[str, Any]:
    pointer = literal("/" + by.replace("~", "~0").replace("/", "~1"))
    value = f'coalesce("row" -> {pointer}, metadata -> {pointer})'
    if by == "tag":
        value = f"if(len(tags) > 0, to_json(tags), {value})"
    query = f"select eval_id, {value} as value from ({_evals(run)})"
    rows = results.only(run.run_id).rows(query)
    return {row["eval_id"]: row["value"] for row in rows if "value" in row}


def _evals(run: RunRecord) -> str:
    return f"""
        select eval_id, any_value("row") as "row", any_value(metadata) as metadata,
            any_value(tags) as tags
        from attempts where experiment = {literal(run.experiment)} group by eval_id
    """


def _label(value: Any) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip() or NO_VALUE
    return json.dumps(value, ensure_ascii=False)


def _order(label: str) -> tuple[bool, int, str]:
    """Whole numbers by size, then text, and last the evals with no value."""
    return label == NO_VALUE, len(label) if label.isdecimal() else 1000, label


def _unknown(results: Results, run: RunRecord, by: str) -> str:
    if by == "tag":
        return f"--by tag: no eval of {run.experiment} has a tag in run {run.run_id}."
    query = f"""
        select distinct unnest(list_concat(json_keys("row"), json_keys(metadata))) as name
        from ({_evals(run)}) order by name limit 200
    """
    known = [row["name"] for row in results.only(run.run_id).rows(query)]
    hint = did_you_mean(by, [*known, "tag"]) or f" Choose from: {', '.join([*known, 'tag'])}."
    return f"--by: no row of {run.experiment} has a column {by!r} in run {run.run_id}.{hint}"
