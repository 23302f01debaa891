"""Plain SQL gives what was spent, and the same rates as `report`."""

import duckdb
import pytest

from evalyard.results import Results, summarise
from evalyard.results.store import parquet
from tests.stats.nights import Nights
from tests.store.samples import NOON, SPAN, attempt, run, save, turn

USAGE = {"input_tokens": 80, "output_tokens": 20, "model": "m1"}
GRADE = {"name": "rubric", "severity": "soft", "status": "passed", "score": 1, "cost_usd": 2}
CALL = {"role": "agent", "endpoint": "http://model", "started_at": NOON, "input_tokens": 80}
PAID = {
    "usage": USAGE,
    "cost_usd": 10,
    "judge_cost_usd": 2,
    "user_cost_usd": 4,
    "tries": [{"reason": "429", "cost_usd": 1}],
    "turns": [turn(usage=USAGE) | {"cost_usd": 10}],
    "assertions": [GRADE],
}
FREE = {"usage": USAGE, "cost_usd": 0, "model_calls": [CALL]}
BROKE_DOWN = {"outcome": "errored", "error_kind": "agent", "error_phase": "test"}
RUNS = {
    "fresh": ({}, PAID | {"model_calls": [CALL]}),
    "cached": ({"reused": 1}, PAID | {"cached_from": "fresh"}),
    "rescored": ({"rescored_from": "fresh"}, PAID),
    "rescored-error": ({"rescored_from": "fresh"}, PAID | BROKE_DOWN),
    "replayed": ({"replayed": True}, FREE),
    "confirming": ({}, PAID | {"purpose": "confirm"}),
}
SUMS = """
    select sum(spent_usd), sum(cost_usd), sum(judge_cost_usd), sum(user_cost_usd),
        sum(input_tokens + output_tokens), list(distinct model),
        (select sum(cost_usd) from turns), (select sum(cost_usd) from assertions),
        (select sum(input_tokens) from model_calls)
    from attempts
"""
SPENT = (17 + 2 + 17, 20, 6, 8, 200, ["m1"], 20, 6, 80)


@pytest.fixture(params=["finished", "live", "first release"])
def keep(request, store, monkeypatch):
    """Stores one attempt in one of the three forms that a reader meets."""
    project = None if request.param == "first release" else "shop"
    if project is None:
        monkeypatch.setattr(parquet, "derive", lambda table, stored, with_copies: stored(table))
    writers = []

    def keep(run_id, record, fields):
        result, record = attempt(run_id=run_id, **fields), run(run_id, project=project, **record)
        if request.param == "live":
            writers.append(store.begin(record, {}))
            writers[-1].append(result)
        else:
            save(store, [result], record)

    keep.form = request.param
    yield keep
    for writer in writers:
        writer.release()


def test_copies_spend_nothing_and_keep_their_recorded_figures(store, keep):
    for run_id, (record, fields) in RUNS.items():
        keep(run_id, record, fields)
    with Results(store) as results:
        assert results.execute(SUMS).fetchone() == SPENT
        assert results.execute("select run_id from rated_attempts").fetchall() == [("fresh",)]
        for run_id in ("cached", "rescored"):
            (copy,) = results.attempts(run_id)
            costs = copy.spent_usd, copy.turns[0].cost_usd, copy.assertions[0].cost_usd
            assert (costs, copy.usage.input_tokens) == ((17, 10, 2), 80)
        assert summarise(results, "rescored").experiments[0].cost_usd == 17
    if keep.form == "finished":
        with duckdb.connect() as plain:
            for table in ("attempts", "turns", "assertions", "model_calls"):
                plain.read_parquet(f"{store.location}/results/{table}/*").create_view(table)
            assert plain.execute(SUMS).fetchone() == SPENT


def test_a_resumed_run_keeps_the_recorded_figures_of_its_copies(store):
    record = run(project="shop", reused=1)
    save(store, [attempt(cached_from="r0", **PAID)], record, status="interrupted")
    save(store, [attempt("other", **PAID)], record)
    with Results(store) as results:
        query = "select sum(spent_usd), sum(recorded_spent_usd) from attempts"
        assert results.execute(query).fetchone() == (17, 34)


def test_a_tool_call_has_its_own_duration_or_that_of_its_span(store, keep):
    call = {"name": "track", "status": "completed"}
    calls = [
        call | {"call_id": "timed", "duration_s": 3},
        call | {"call_id": "traced"},
        call | {"call_id": "traced", "turn": 1},
    ]
    span = SPAN | {"kind": "tool", "call_id": "traced", "turn": 0, "start": 5, "end": 7}
    keep("r1", {}, {"tool_calls": calls, "spans": [span]})
    with Results(store) as results:
        found = results.execute("select duration_s from tool_calls order by position").fetchall()
    assert found == [(3,), (2,), (None,)]


def test_the_view_of_rated_attempts_gives_the_reports_rate(store):
    nights = Nights(store.location)
    evals = {"a": "PPF", "b": "PEI", "c": "SSS", "d": "OOF", "e": "R--", "f": "FFF"}
    nights.add(evals, reruns=dict.fromkeys(evals, "P"))
    nights.add({"a": "FP"}, settings={"early_exit": True})
    nights.add({"a": "CC"}, reused=1)
    query = """
        select run_id, count(*), avg(rate) from (
            select run_id, eval_id, avg(passed::int) as rate from rated_attempts group by all
        ) group by all
    """
    report = nights.summary("r001").experiments[0]
    assert report.confirm_attempts
    with Results(store) as results:
        found = results.execute(query).fetchall()
    assert found == [("r001", report.evals, pytest.approx(report.pass_rate))]
