"""The columns of a run's rows that are fit to filter and slice by."""

from collections import defaultdict
from typing import Any

from evalyard.results.store.reader import Results
from evalyard.viewer.paths import Part

MOST_COLUMNS = 8
MOST_VALUES = 50
LONGEST_VALUE = 80
_SAMPLE = """
    select any_value("row") as "row", any_value(metadata) as metadata from attempts
    where experiment = ? and ("row" is not null or metadata::varchar <> '{}')
    group by eval_id order by hash(eval_id) limit 500
"""


def columns(results: Results, run: Part) -> list[str]:
    """Those with a few short values in a sample of the evals, the fewest first."""
    values: dict[str, list[Any]] = defaultdict(list)
    for found in results.only(run.run_id).rows(_SAMPLE, [run.experiment]):
        row = found.get("row")
        fields = found.get("metadata", {}) | (row if isinstance(row, dict) else {})
        for name, value in fields.items():
            values[name] += value if isinstance(value, list) else [value]
    counts = {name: _count(own) for name, own in values.items() if name != "tag"}
    fit = [name for name, count in counts.items() if 0 < count <= MOST_VALUES]
    # A column with one value tells apart only the evals that lack it.
    return sorted(fit, key=lambda name: (counts[name] == 1, counts[name], name))[:MOST_COLUMNS]


def _count(values: list[Any]) -> int:
    """How many different ones there are, or 0 if any is too large to be a label."""
    if any(isinstance(one, dict | list) or len(str(one)) > LONGEST_VALUE for one in values):
        return 0
    return len({str(one) for one in values if one is not None})
