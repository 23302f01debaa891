import gc
import re
import shutil
from pathlib import Path

import duckdb
import pytest

from evalyard.model.attempt import AttemptResult
from evalyard.model.errors import StoreError, UsageError
from evalyard.results.analysis.accept import acceptances
from evalyard.results.store.reader import Results
from evalyard.results.store.schema import TABLES, VIEWS
from evalyard.results.store.writer import Store
from tests.store.samples import LOC, attempt, ended, full_attempt, run, save
from tests.support import REPOSITORY

VERSION_1 = Path(__file__).with_name("version_1")
FOUND = {"suite_dropped": True} | {
    kind: [kind] for kind in ("regressed", "excused", "accepted", "never_passed", "undecided")
}


@pytest.fixture
def old_store(tmp_path):
    """Written by the first release, and never to be written again: r1 ended and r2 was killed."""
    return Store(str(shutil.copytree(VERSION_1, tmp_path / "store")))


def rewrite(store, table, query):
    [file] = Path(store.location, "results", table).iterdir()
    with duckdb.connect() as connection:
        connection.execute("create table old as from read_parquet(?)", [str(file)])
        connection.sql(query).write_parquet(str(file))


def test_a_store_of_format_1_opens_whole(old_store, tmp_path):
    for _ in ("from its journal", "once recovered"):
        results = Results(old_store)
        assert results.runs() == [ended(run()), run("r2", status="killed", findings=FOUND)]
        assert results.attempts("r1") == [full_attempt()]
        assert results.attempts("r2") == [full_attempt(run_id="r2")]
        assert results.source("r1", LOC["file"]) == "async def test(t): ...\n"
        old_store.recover()
    assert acceptances(Results(old_store), tmp_path, "baseline")["orders/late"].run_id == "r1"


def test_the_schema_only_grows(store):
    for table in (folder.name for folder in (VERSION_1 / "results").iterdir()):
        old = duckdb.sql(f"describe from '{VERSION_1}/results/{table}/*.parquet'").fetchall()
        assert set(old) <= set(Results(store).sql(f"describe {table}").fetchall())


def test_unknown_columns_fields_and_event_types_hide_nothing(old_store):
    newer_usage = """json_merge_patch(usage, '{"audio_tokens": 5}')::json as usage"""
    rewrite(old_store, "attempts", f"select 'calm' as mood, * replace ({newer_usage}) from old")
    rewrite(old_store, "runs", "select *, 7 as weather from old")
    rewrite(old_store, "assertions", "select * exclude (rationale) from old")
    hologram = "select * replace ('hologram' as type), 3 as depth from old where type = 'thinking'"
    rewrite(old_store, "events", f"from old union all by name {hologram}")
    save(old_store, [attempt("more")], run())

    results = Results(old_store)
    assert results.attempts("r1") == [attempt("more"), full_attempt()]
    assert results.runs(run_id="r1") == [ended(run())]
    assert results.sql("select max(mood) from attempts").fetchall() == [("calm",)]
    assert results.sql("select depth from events where type = 'hologram'").fetchall() == [(3,)]


def test_the_sample_and_the_manual_cover_every_column():
    assert set(AttemptResult.model_fields) - set(TABLES["attempts"].columns) == {
        *("phases", "assertions", "turns", "tool_calls", "diff", "spans", "model_calls")
    }
    names = ("results/results.md", "agents/gateway.md", "results/sql.md")
    pages = (REPOSITORY / "docs" / name for name in names)
    named = set(re.findall(r"`(\w+)`", "".join(page.read_text() for page in pages)))
    assert {name for table in VIEWS.values() for name in table.columns} - named == set()


def test_a_damaged_file_is_named_and_other_runs_still_open(store):
    save(store, [attempt(run_id="r1")])
    save(store, [attempt(run_id="r2")])
    [file] = Path(store.location).glob("results/attempts/r1.*")
    file.write_bytes(b"not Parquet, though long enough to be")
    with pytest.raises(StoreError, match=re.escape(file.name)):
        Results(store).attempts("r1")
    assert Results(store).attempts("r2") == [attempt(run_id="r2")]


def test_damage_inside_a_file_is_a_store_error(store):
    save(store, [attempt()])
    [file] = Path(store.location).glob("results/attempts/r1.*")
    file.write_bytes(b"PAR1" + b"\xff" * 200 + file.read_bytes()[204:])
    with pytest.raises(StoreError, match="damaged"):
        Results(store).attempts("r1")


def test_run_references(store):
    with pytest.raises(UsageError, match="no runs"):
        Results(store).resolve("latest")
    for experiment in ("a", "b"):
        save(store, [], run("10-whole", experiment))
        save(store, [], run("21-filtered", experiment, filtered=True))
        save(store, [], run("22-cached", experiment, reused=1))
        save(store, [], run("23-rescored", experiment, rescored_from="10-whole"))
        save(store, [], run("24-halted", experiment), status="halted")
        save(store, [], run("30-last", experiment))
    save(store, [], run("25-only-a", "a"))

    results = Results(store)
    refs = ["latest", "previous", "22", "24-halted"]
    assert list(map(results.resolve, refs)) == ["30-last", "10-whole", "22-cached", "24-halted"]
    assert results.previous(run("30-last", "a")).run_id == "25-only-a"
    assert results.previous(run("10-whole", "a")) is None
    with pytest.raises(UsageError, match="5 runs start with '2'"):
        results.resolve("2")
    with pytest.raises(UsageError, match=r"no run '%'.*30-last"):
        results.resolve("%")


def test_only_narrows_every_view_and_leaves_the_whole_alone(old_store):
    results = Results(old_store)
    query = "select distinct run_id from attempts join runs using (run_id) order by 1"
    assert results.only("r2").execute(query).fetchall() == [("r2",)]
    assert results.execute(query).fetchall() == [("r1",), ("r2",)]
    assert results.only("r1").execute(query).fetchall() == [("r1",)]


def test_copies_of_journals_last_as_long_as_the_connection(old_store, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    relation = Results(old_store).sql("select count(*) from attempts")
    connection = Results(old_store).connection
    gc.collect()
    assert (
        relation.fetchall() == connection.sql("select count(*) from attempts").fetchall() == [(2,)]
    )
    del relation, connection
    gc.collect()
    assert list(tmp_path.glob("evalyard-*")) == []
