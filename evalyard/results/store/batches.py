"""Divides a run's attempts into batches that each fit in memory."""

import json
from collections.abc import Iterable, Iterator

MOST_BYTES = 8 * 2**20
_LEAST_BYTES = 4096
"""What an attempt counts as, before its text."""
_TEXT = {
    "attempts": '"row"',
    "turns": "concat(input, data)",
    "events": "concat(text, input, output)",
    "diffs": "patch",
    "spans": "attributes",
}

Batch = list[tuple[str, int]]
"""Eval ids with attempt numbers."""


def sizes(where: str) -> str:
    """SQL for each attempt's eval id, number and rough size, its side files included."""
    texts = " union all ".join(
        f"select eval_id, attempt, {text}::varchar as text from {table} where {where}"
        for table, text in _TEXT.items()
    )
    cut = r"list_sum(regexp_extract_all(text, '\[cut from (\d{1,12}) bytes', 1)::bigint[])"
    return f"""
        select eval_id, attempt, coalesce(sum(strlen(text) + coalesce({cut}, 0)), 0)
        from ({texts}) group by all
    """


def split(rows: Iterable[tuple[str, int, int]]) -> Iterator[Batch]:
    """Takes the rows of `sizes`, and keeps their order."""
    batch: Batch = []
    total = 0
    for eval_id, attempt, size in rows:
        if batch and total + size > MOST_BYTES:
            yield batch
            batch, total = [], 0
        batch.append((eval_id, attempt))
        total += size + _LEAST_BYTES
    if batch:
        yield batch


def matching(experiment: str, batch: Batch) -> tuple[str, dict[str, object]]:
    """A condition for these attempts' rows, with its parameters.

    The ranges let DuckDB pass over most of a file.
    """
    ids, numbers = zip(*batch, strict=True)
    condition = f"""
        experiment = $experiment and eval_id between $first and $last
        and attempt between {min(numbers)} and {max(numbers)}
        and concat(attempt, ' ', eval_id) in (select unnest($keys::json::varchar[]))
    """
    keys = json.dumps([f"{number} {eval_id}" for eval_id, number in batch])
    return condition, {"experiment": experiment, "first": min(ids), "last": max(ids), "keys": keys}
