"""Columns and views that are worked out from other rows, so that plain SQL gives right answers.

New Parquet files hold these columns already. Journals and older files get them as they are read.
"""

from collections.abc import Callable

from evalyard.model.run import RunRecord
from evalyard.results.store.schema import RECORDED, TOKEN_COLUMNS, recorded

RATED = "rated_attempts"
RATED_ATTEMPTS = """
    select attempts.*, outcome = 'passed' as passed, project, project_name, git_branch, git_commit
    from ({attempts}) attempts join (
        select run_id, experiment, project, project_name, git_branch, git_commit from ({runs})
        where rescored_from is null and replayed is not true and early_exit is not true
            and status <> 'eliminated'
    ) using (run_id, experiment)
    where purpose = 'planned' and cached_from is null
        and outcome in ('passed', 'failed', 'errored') and not (outcome = 'passed' and scored_only)
"""
"""Each attempt that counts towards a pass rate, once."""
HAS_COPIES = "reused > 0 or rescored_from is not null or replayed"
"""In SQL, that some of a run's rows repeat what an earlier run paid for."""
DERIVED = {*RECORDED, "tool_calls"}
"""The tables that have derived columns."""

_KEY = "run_id, experiment, eval_id, attempt"
# `rescore` asks the judges afresh, unless the attempt broke down before they had their turn.
_COPIES = f"""
    select {_KEY}, cached_from is not null or rescored as is_copy, replayed,
        cached_from is not null or rescored and (
            outcome is null or error_kind <> 'eval' and error_phase is distinct from 'score'
        ) as has_old_grades
    from ({{attempts}}) join (
        select run_id, experiment, rescored_from is not null as rescored, replayed from ({{runs}})
    ) using (run_id, experiment)
"""
_FREE_REPLAY = "replayed and coalesce(cost_usd, 0) = 0"
_NOT_SPENT = {
    "attempts": {
        **dict.fromkeys(("cost_usd", "user_cost_usd"), "is_copy"),
        **dict.fromkeys(TOKEN_COLUMNS, f"is_copy or {_FREE_REPLAY}"),
        "judge_cost_usd": "has_old_grades",
    },
    "turns": {"cost_usd": "is_copy"},
    "assertions": {"cost_usd": "has_old_grades"},
    "model_calls": dict.fromkeys(TOKEN_COLUMNS, _FREE_REPLAY),
}
"""By table and column, when a figure was not spent by the run that holds it."""
_SPENT = """
    case when has_old_grades then spent_usd * 0
        when is_copy then coalesce(judge_cost_usd, spent_usd * 0) else spent_usd end
"""
_MODEL = "coalesce(model, usage->>'model', usage->>'$.per_request[0].model')"
# A join, because for a correlated subquery DuckDB would hold every call's output in memory.
_TIMED_CALLS = f"""
    select calls.* replace (coalesce(calls.duration_s, list_max([
        span.seconds for span in timed if coalesce(span.turn, calls.turn) = calls.turn
    ])) as duration_s)
    from ({{calls}}) calls left join (
        select {_KEY}, call_id, list(struct_pack(turn, seconds := duration_s)) as timed
        from ({{spans}}) where kind <> 'model' and call_id is not null group by all
    ) using ({_KEY}, call_id)
"""


def has_copies(run: RunRecord) -> bool:
    return bool(run.reused or run.rescored_from or run.replayed)


def derive(table: str, stored: Callable[[str], str], with_copies: bool) -> str:
    """SQL for a table with its derived columns. `stored` gives SQL for any table of the same runs.

    Doing it twice changes nothing, so a resumed run can be written again.
    """
    rows = stored(table)
    if table == "tool_calls":
        return _TIMED_CALLS.format(calls=rows, spans=stored("spans"))
    if table not in RECORDED:
        return rows
    columns = {recorded(name): f"coalesce({recorded(name)}, {name})" for name in RECORDED[table]}
    if table == "attempts":
        columns["model"] = _MODEL
    if not with_copies:
        return f"select * replace ({_named(columns)}) from ({rows})"
    for name, condition in _NOT_SPENT[table].items():
        columns[name] = f"if({condition}, {name} * 0, {name})"
    if table == "attempts":
        columns["spent_usd"] = _SPENT
    copies = _COPIES.format(attempts=stored("attempts"), runs=stored("runs"))
    return f"""
        select own.* replace ({_named(columns)})
        from ({rows}) own left join ({copies}) using ({_KEY})
    """


def _named(columns: dict[str, str]) -> str:
    return ", ".join(f"{value} as {name}" for name, value in columns.items())
