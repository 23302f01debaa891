"""The ranked table, on runs that are written into a real store."""

import pytest

from evalyard.flows.racing import value_of
from evalyard.flows.strategies.race import BROKE_DOWN
from evalyard.reporters import leaderboard, markdown
from evalyard.reporters.returned import RunResult
from evalyard.results import Results
from tests.stats.nights import Nights


@pytest.fixture
def nights(project, monkeypatch):
    monkeypatch.setattr("evalyard.runtime.root._root", project.root)
    return Nights(project.root / ".evalyard")


def add(nights, cell, letters, cost=None, status="completed", fields=None, **settings):
    evals = {f"e{number:02}": letter for number, letter in enumerate(letters)}
    nights.add(
        evals,
        run_id="r1",
        experiment=f"s/{cell}",
        settings={"matrix": "s", **settings},
        fields={name: {"cost_usd": cost, **(fields or {}).get(name, {})} for name in evals},
        status=status,
    )


def test_ties_and_good_buys_are_marked_in_every_form_of_the_table(nights):
    add(nights, "best", "P" * 19 + "F", 0.05)
    add(nights, "close", "P" * 17 + "FFF", 0.01)
    add(nights, "dear", "P" * 17 + "FFF", 0.02)
    add(nights, "cheap<b>", "P" * 5 + "F" * 15, 0.001)
    add(nights, "lucky", "PP" + "I" * 18)
    summary = nights.summary()
    assert summary.ranking == ("s/best", "s/close", "s/dear", "s/cheap<b>", "s/lucky")
    rows = summary.leaderboard.rows
    assert [row.tied_with_best for row in rows[:4]] == [True, True, True, False]
    assert [row.on_frontier for row in rows] == [True, True, False, True, False]
    assert (rows[0].value, rows[0].ci95) == (0.95, summary.experiments[0].ci95)
    assert (rows[1].difference, rows[1].cost_usd) == pytest.approx((-0.1, 0.01))
    assert "Errored attempts: s/lucky (18)." in leaderboard.sentences(summary)
    assert "| 1 | s/best | 95.0% | 76.4% to 99.1% | 20 |" in markdown.render(summary)
    result = RunResult.of(summary, "")
    assert "s/cheap&lt;b&gt;" in result._repr_html_() and "No clear best: s/best" in repr(result)


def test_an_eliminated_cell_is_compared_on_its_own_evals_and_is_no_history(nights):
    add(nights, "winner", "P" * 12 + "F" * 28, 0.01, race="pass_rate")
    add(nights, "out", "PF" * 6 + "-" * 28, 0.01, "eliminated", race="pass_rate")
    summary = nights.summary()
    winner, out = summary.leaderboard.rows
    assert (winner.value, out.value, out.difference, out.evals) == (0.3, 0.5, -0.5, 12)
    race = summary.leaderboard.race
    assert (race.winner, race.attempts, race.planned_attempts) == ("s/winner", 52, 80)
    assert summary.exit_code == 0
    assert [one.run.is_history for one in summary.experiments] == [False, True]


@pytest.mark.parametrize(("letters", "status"), [("I" * 8, "completed"), ("PPPP----", "budget")])
def test_a_race_with_a_cell_that_lacks_results_has_no_winner(nights, letters, status):
    add(nights, "a", "P" * 8, race="pass_rate")
    add(nights, "b", letters, status=status, race="pass_rate")
    summary = nights.summary()
    assert (summary.exit_code, summary.leaderboard.race.winner) == (1, None)


def test_the_race_and_the_table_read_a_metric_alike(nights):
    def steps(value):
        metric = {"name": "steps", "named": True, "better": "lower", "score": value}
        return {"assertions": [{**metric, "severity": "soft", "status": "passed"}]}

    add(nights, "steady", "PP", fields={"e00": steps(4), "e01": steps(6)}, race="steps")
    add(nights, "crashes", "PE", fields={"e00": steps(5), "e01": {"assertions": []}}, race="steps")
    rows = nights.summary().leaderboard.rows
    assert [(row.experiment, row.value) for row in rows] == [("s/steady", 5), ("s/crashes", 5.5)]
    with Results(nights.store) as results:
        values = [value_of(one, "steps") for one in results.attempts("r1")]
    assert values == [-5, BROKE_DOWN, -4, -6]


def test_results_of_one_experiment_leave_the_others_files_and_journals_alone(nights):
    from tests.store import samples

    add(nights, "a", "P")
    add(nights, "b", "F")
    live = nights.store.begin(samples.run(run_id="r1", experiment="s/live"), {})
    with Results(nights.store, experiment="s/a") as own, Results(nights.store) as every:
        assert not own._snapshot.scratch.exists()
        assert [run.experiment for run in own.runs()] == ["s/a"]
        assert [run.experiment for run in every.of("s/live").runs()] == ["s/live"]
    live.release()
