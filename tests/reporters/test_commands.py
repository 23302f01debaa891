"""`show`, `sql`, `report`, `compare` and `accept`, on good input and bad."""

import csv
import io
import json
import re
from datetime import UTC, datetime

import pytest

from evalyard.reporters import tabular
from tests.store import samples
from tests.support import REPOSITORY

pytestmark = pytest.mark.filterwarnings("ignore:Cyclopts application invoked without tokens")

SAID = ["=1+1", " @SUM(A1)", 'a,"b"\nc', "\x1b[2J抱歉"]


@pytest.fixture
def stored(nights):
    nights.add({"orders/late": "P", "old": "P"})
    attempts = [
        samples.full_attempt(run_id="r002"),
        samples.attempt("orders/lost", run_id="r002", turns=list(map(samples.reply, SAID[3:]))),
    ]
    samples.save(nights.store, attempts)


def test_show(stored, command):
    run = command("show").stdout
    assert "Run r002" in run and "failed     orders/late" in run and "passed     orders/lost" in run
    text = command("show", "orders/late").stdout
    parts = ["FAILED", "closest was", "Where is it?", 'Track {"order": 1024}', "+new", "rerun:"]
    assert sorted(parts, key=text.index) == parts
    assert r"\x1b[2J抱歉" in command("show", "latest", "orders/lo").stdout
    assert "in run r001" in command("show", "old").stdout
    assert command("show", "baseline").stdout == run
    assert command("report", "baseline").stdout == command("report", "r002").stdout
    assert command("show", "baseline", "orders/late").stdout == text
    (found,) = json.loads(command("show", "previous", "orders/late", "--json").stdout)
    assert (found["run_id"], found["outcome"]) == ("r001", "passed")
    assert json.loads(command("show", "r002", "--json").stdout)["exit_code"] == 1


def test_sql_gives_a_table_json_and_csv_in_which_text_stays_text(stored, command):
    query = "select usage, started_at, -1.5 as n, 2 as n from attempts where outcome = 'failed'"
    (row,) = json.loads(command("sql", query, "--json").stdout)
    assert (row["usage"]["input_tokens"], row["n"], row["n_1"]) == (10, -1.5, 2)
    assert row["started_at"] == "2026-03-01T12:00:00.123456Z"
    assert json.loads(command("sql", "-- none\nfrom runs limit 0", "--json").stdout) == []

    said = f"select unnest([{', '.join(f'$${text}$$' for text in SAID)}]) as said, -1 as n"
    rows = list(csv.reader(io.StringIO(command("sql", said, "--csv").stdout)))
    cells = ["'=1+1", "' @SUM(A1)", *SAID[2:]]
    assert rows == [["said", "n"], *([cell, "-1"] for cell in cells)]
    table = command("sql", said).stdout
    assert len(table.splitlines()) == 6 and r"\x1b[2J" in table
    assert "--csv" in command("sql", f"from range({tabular.TABLE_ROWS + 1})").stdout
    assert "tool_calls" in command("sql", "show tables").stdout


def test_compare_takes_the_last_two_runs_and_recalls_what_was_confirmed(nights, command):
    nights.add({"a": "P", "b": "P"})
    nights.add({"a": "P", "b": "F"}, findings={"regressed": ["b"]})
    text = command("compare").stdout
    assert text == command("compare", "previous", "latest").stdout
    assert "B confirmed these regressions: b.\n" in text and "too few attempts" not in text
    assert json.loads(command("compare", "--json").stdout)["confirmed"] == ["b"]


def test_accept(stored, command):
    assert "Nothing to accept" in command("accept", "orders/lost").stdout
    assert command("accept", "orders").stdout.startswith("Accepted in baseline: orders/late.\n")
    assert len(json.loads(command("accept", "--all", "--json").stdout)["accepted"]) == 3


MISTAKES = {
    ("show", "r9"): "There is no run 'r9'",
    ("show", "late"): "Did you mean 'orders/late'?",
    ("show", "baselin"): "Did you mean 'baseline'?",
    ("show", "r00"): "2 runs start with",
    ("show", "latest", "orders/lat3"): "Did you mean 'orders/late'?",
    ("show", "--attempt", "0"): "--attempt needs an eval",
    ("show", "orders/late", "--attempt", "1"): "Attempts count from 0",
    ("show", "orders/late", "--attempt", "first"): "first",
    ("report", "baselin"): "Did you mean 'baseline'?",
    ("show", "orders/late", "--experiment", "other"): "It has baseline",
    ("show", "baseline", "--experiment", "other"): "It has baseline",
    ("report", "baseline", "--experiment", "other"): "It has baseline",
    ("show", "--experiment", "other"): "It has baseline",
    ("show", "\x1b[2J'"): r"\x1b[2J",
    ("report", ""): "2 runs start with",
    ("report", "--project", "absent"): "no folder absent",
    ("compare", "latest"): "B",
    ("compare", "baselin", "latest"): "Did you mean 'baseline'?",
    ("compare", "previous", "latest", "--experiment", "x"): "no experiment 'x'",
    ("accept",): "Give either",
    ("accept", "old", "--all"): "Give either",
    ("accept", "absent"): "No eval's id",
    ("accept", "old", "--experiment", "x"): "no experiment or group 'x'",
    ("sql", " ;"): "The query is empty",
    ("sql", "selec 1"): "syntax error",
    ("sql", "from attempt"): "attempts",
    ("sql", "select outcom from attempts"): "outcome",
    ("sql", "select eval_id::int from attempts", "--json"): "Conversion",
    ("sql", "from 'absent.parquet'"): "absent.parquet",
    ("sql", "select 1", "--json", "--csv"): "not both",
    ("sql", "delete from attempts"): "only reads",
    ("sql", "copy attempts to 'out.csv'"): "only reads",
    ("sql", "explain analyze copy attempts to 'out.csv'"): "only reads",
}


def test_a_mistake_is_named_on_standard_error_and_changes_nothing(stored, command, project):
    before = sorted(project.root.rglob("*"))
    for arguments, words in MISTAKES.items():
        done = command(*arguments, code=2)
        assert (done.stdout, words in done.stderr) == ("", True), done
    assert sorted(project.root.rglob("*")) == before


def test_an_empty_store_says_what_to_do(nights, command):
    for arguments in (["show"], ["report"], ["compare", "previous", "latest"], ["accept", "a"]):
        assert "Try `evalyard run`" in command(*arguments, code=2).stderr
    assert json.loads(command("sql", "from attempts", "--json").stdout) == []


def test_a_damaged_file_is_named(stored, command, project):
    (file,) = project.root.glob(".evalyard/results/attempts/r002.*")
    file.write_bytes(file.read_bytes()[:100])
    for arguments in (["show"], ["report"], ["compare", "r001", "r002"], ["sql", "from attempts"]):
        assert file.name in command(*arguments, code=1).stderr


def test_the_manuals_queries_give_the_right_answers(nights, command):
    page = (REPOSITORY / "docs/results/sql.md").read_text()
    queries = dict(re.findall(r"^## ([^\n]+)\n[^#]*?```sql\n(.*?)```", page, re.M | re.S))
    calls = [{"call_id": "1", "name": "track", "status": s} for s in ("failed", "completed")]
    fields = {"started_at": datetime.now(UTC), "model": "m", "cost_usd": 0.5, "tool_calls": calls}
    fields["phases"] = {"setup": 1, "test": 3}
    nights.add({"a": "PP", "b": "PF", "c": "SE"}, fields=dict.fromkeys("abc", fields))

    def first(heading, *columns):
        row = json.loads(command("sql", queries[heading], "--json").stdout)[0]
        return [row[name] for name in columns]

    assert first("Flakiest evals", "eval_id", "pass_rate") == ["b", 0.5]
    assert first("Cost by model", "model", "usd") == ["m", 3]
    assert first("Slowest phase", "phase", "total_s") == ["test_s", 18]
    assert first("Trend", "pass_rate") == [nights.latest().pass_rate] == [0.5]
    assert first("Slowest and most failed tools", "name", "share") == ["track", 0.5]
