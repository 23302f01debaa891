"""Why attempts did not pass, grouped by assertion and by error."""

from typing import NamedTuple

from evalyard.results.store.reader import Results
from evalyard.viewer.paths import Part

EXAMPLES = 4


class Cause(NamedTuple):
    """`place` is an assertion's file and line or an error's kind; `detail` is one attempt's.

    Its `key` is the same in every run. `attempts` are planned ones, and `reruns` those made to
    confirm. Each of the `examples` is an attempt of another eval.
    """

    run_id: str
    key: str
    is_error: bool
    label: str
    place: str | None
    name: str | None
    detail: str | None
    attempts: int
    reruns: int
    eval_ids: list[str]
    examples: list[tuple[str, int]]


class Shift(NamedTuple):
    """An eval that ended otherwise in B than in A, though its share of passes cannot show it."""

    eval_id: str
    a: list[tuple[str, str]]
    b: list[tuple[str, str]]
    """Each way in which it ended: an outcome, with the kind of error or the failed assertion."""


_LABEL = "coalesce(nullif(trim(source), ''), name)"
# The rows of a dataset share a line but may name their assertions apart. A low soft score is no
# cause beside a failed gate. Errors that differ only in their numbers are one error.
_CAUSES = rf"""
    with unpassed as (
        from attempts where experiment = $experiment and outcome in ('failed', 'errored')
            and purpose in ('planned', 'confirm')
    ), found as (
        select run_id, eval_id, attempt, purpose, false as is_error, name, detail,
            {_LABEL} as label, label as kind, (loc ->> 'file') || ':' || (loc ->> 'line') as place
        from assertions join (select run_id, experiment, eval_id, attempt, purpose from unpassed)
            using (run_id, experiment, eval_id, attempt)
        where status = 'failed' or (status = 'unavailable' and not optional)
        qualify severity = 'gate' or status = 'unavailable' or not bool_or(severity = 'gate')
            over (partition by run_id, eval_id, attempt)
        union all by name
        select run_id, eval_id, attempt, purpose, true as is_error, error_kind as place,
            left(split_part(error, chr(10), 1), 300) as label,
            regexp_replace(label, '[0-9a-f-]{{8,}}|[0-9]+', '0', 'g') as kind
        from unpassed where error is not null
    )
    select run_id, left(md5(concat(kind, place)), 8), is_error, min(label), place,
        if(min(name) = max(name), min(name), null), left(min_by(detail, (eval_id, attempt)), 300),
        count(distinct (eval_id, attempt)) filter (purpose = 'planned') as attempts,
        count(distinct (eval_id, attempt)) filter (purpose = 'confirm'),
        list_sort(list(distinct eval_id)),
        min(distinct (eval_id, attempt), {EXAMPLES}) filter (attempt = earliest)
    from (
        select *, min(attempt) over (partition by run_id, is_error, kind, place, eval_id) earliest
        from found
    ) group by run_id, is_error, kind, place order by attempts desc, min(label), place
"""
# An eval with both passes and failures is among a comparison's changes already.
_SHIFTS = f"""
    with ended as (
        select run_id, experiment, eval_id, attempt, outcome, error_kind,
            (run_id, experiment) = ($run_a, $experiment_a) as in_a,
            (run_id, experiment) = ($run_b, $experiment_b) as in_b
        from attempts where purpose = 'planned' and outcome is not null and (in_a or in_b)
    ), unmixed as (
        from ended semi join (
            select eval_id from ended group by eval_id
            having bool_or(outcome <> 'passed') and not (bool_or(outcome = 'passed') and bool_or(
                outcome in ('failed', 'errored') and error_kind is distinct from 'infra'
            ))
        ) using (eval_id)
    ), endings as (
        select distinct eval_id, in_a, in_b, (outcome, coalesce(error_kind, label, '')) as ending
        from unmixed left join (
            select run_id, experiment, eval_id, attempt, {_LABEL} as label
            from assertions where status = 'failed' and severity = 'gate'
        ) using (run_id, experiment, eval_id, attempt)
    )
    select eval_id, list_sort(list(ending) filter (in_a)) as a,
        list_sort(list(ending) filter (in_b)) as b
    from endings group by eval_id having a <> b order by eval_id
"""


def causes(results: Results, experiment: str) -> list[Cause]:
    """Those in the runs that `results` reads, commonest first."""
    rows = results.execute(_CAUSES, {"experiment": experiment}).fetchall()
    return [Cause(*row) for row in rows]


def shifts(results: Results, a: Part, b: Part) -> list[Shift]:
    """Such as from a wrong answer to a crash, or from one failed assertion to another."""
    sides = {"run_a": a.run_id, "experiment_a": a.experiment}
    sides |= {"run_b": b.run_id, "experiment_b": b.experiment}
    rows = results.only(a.run_id, b.run_id).execute(_SHIFTS, sides).fetchall()
    return [Shift(*row) for row in rows]
