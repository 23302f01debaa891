"""Why attempts did not pass, grouped by assertion and by error."""

from typing import NamedTuple

from evalyard.results.store.reader import Results

EXAMPLES = 4


class Cause(NamedTuple):
    """`place` is an assertion's file and line or an error's kind; `detail` is one attempt's.

    Each of the `examples` is an attempt of another eval.
    """

    run_id: str
    is_error: bool
    label: str
    place: str | None
    name: str | None
    detail: str | None
    attempts: int
    eval_ids: list[str]
    examples: list[tuple[str, int]]


# The rows of a dataset share a line but may name their assertions apart. A low soft score is no
# cause beside a failed gate. Errors that differ only in their numbers are one error.
_QUERY = rf"""
    with unpassed as (
        from attempts where experiment = $experiment and outcome in ('failed', 'errored')
            and purpose in ('planned', 'confirm')
    ), found as (
        select run_id, eval_id, attempt, false as is_error, name, detail,
            coalesce(nullif(trim(source), ''), name) as label, label as kind,
            (loc ->> 'file') || ':' || (loc ->> 'line') as place
        from assertions semi join unpassed using (run_id, experiment, eval_id, attempt)
        where status = 'failed' or (status = 'unavailable' and not optional)
        qualify severity = 'gate' or status = 'unavailable' or not bool_or(severity = 'gate')
            over (partition by run_id, eval_id, attempt)
        union all by name
        select run_id, eval_id, attempt, true as is_error, error_kind as place,
            left(split_part(error, chr(10), 1), 200) as label,
            regexp_replace(label, '[0-9a-f-]{{8,}}|[0-9]+', '0', 'g') as kind
        from unpassed where error is not null
    )
    select run_id, is_error, min(label), place, if(min(name) = max(name), min(name), null),
        left(min_by(detail, (eval_id, attempt)), 300),
        count(distinct (eval_id, attempt)) as attempts,
        list(distinct eval_id),
        min(distinct (eval_id, attempt), {EXAMPLES}) filter (attempt = earliest)
    from (
        select *, min(attempt) over (partition by run_id, is_error, kind, place, eval_id) earliest
        from found
    ) group by run_id, is_error, kind, place order by attempts desc, min(label), place
"""


def causes(results: Results, experiment: str) -> list[Cause]:
    """Those in the runs that `results` reads, commonest first."""
    rows = results.execute(_QUERY, {"experiment": experiment}).fetchall()
    return [Cause(*row) for row in rows]
