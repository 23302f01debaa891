"""The format's version is read: a newer one is refused, and an older one is migrated."""

import json
import shutil
from pathlib import Path

import duckdb
import pytest

from evalyard.model.errors import StoreError
from evalyard.results import Results
from evalyard.results.store import formats, schema
from evalyard.results.store.writer import Store


@pytest.fixture
def released(tmp_path):
    return Path(shutil.copytree(Path(__file__).with_name("version_1"), tmp_path / "store"))


def restamp(file, version):
    copy = file.with_suffix(".new")
    options = f"format parquet, kv_metadata {{evalyard_format: '{version}'}}"
    duckdb.sql(f"copy (from '{file}') to '{copy}' ({options})")
    copy.replace(file)


@pytest.mark.parametrize("table", ["runs", "attempts"])
def test_a_newer_file_asks_for_an_upgrade(released, table):
    restamp(*(released / "results" / table).glob("*.parquet"), 2)
    with Results(str(released)) as results, pytest.raises(StoreError, match="upgrade Evalyard"):
        results.execute(f"from {table}")
    if table == "runs":
        with pytest.raises(StoreError, match="upgrade Evalyard"):
            Store(str(released)).check_format()


def test_a_run_into_a_newer_store_attempts_nothing(released, project):
    restamp(*(released / "results" / "runs").glob("*.parquet"), 2)
    files = {
        "experiments/one.py": """
            from evalyard import define_agent, define_experiment

            @define_agent
            async def agent(input, ctx):
                return "Hello."

            experiment = define_experiment(agent=agent)
        """,
        "evals/one_eval.py": """
            from evalyard import define_eval

            @define_eval
            async def test(t):
                await t.send("Hi.")
        """,
    }
    before = sorted(released.rglob("*"))
    done = project.write(files).cli("run", env={"EVALYARD_STORE": str(released)}, code=1)
    assert "upgrade Evalyard" in done.stderr
    assert sorted(released.rglob("*")) == before


def test_a_newer_journal_is_left_alone(released):
    (record,) = released.glob("journal/*/run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"evalyard_format": 2}))
    with pytest.raises(StoreError, match="upgrade Evalyard"):
        Store(str(released)).recover()
    assert record.exists()


def test_older_files_are_migrated_as_they_are_read(released, monkeypatch):
    for module in (formats, schema):
        monkeypatch.setattr(module, "FORMAT_VERSION", 2)
    renamed = {"attempts": "select * replace ('new' as agent) from {rows}"}
    monkeypatch.setitem(formats.MIGRATIONS, 1, renamed)
    with Results(str(released)) as results:
        assert {attempt.agent for attempt in results.attempts("r1")} == {"new"}
