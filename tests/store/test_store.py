"""Writing runs and reading them back, in a folder and on S3."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest

from evalyard.model.errors import StoreError, UsageError
from evalyard.model.evidence import Span
from evalyard.results.store import layout
from evalyard.results.store.backends.lease import LAPSES_AFTER_S
from evalyard.results.store.reader import Results
from evalyard.results.store.schema import ATTEMPT_TABLES, TABLES
from evalyard.results.store.writer import Store
from tests.store.samples import MISSED_CALL, SPAN, attempt, ended, full_attempt, reply, run, save


def counts(store):
    results = Results(store)
    return {name: results.execute(f"select count(*) from {name}").fetchone()[0] for name in TABLES}


def test_an_attempt_comes_back_whole_while_live_and_afterwards(any_store):
    writer = any_store.begin(run(), {"evals/a.py": "pass\n"})
    stored = [attempt("a", diff=[]), attempt("b", outcome=None, turns=[]), full_attempt()]
    for result in stored:
        writer.append(result)
    live = Results(any_store)
    writer.finish(ended(run()))

    for results, record in ((live, run()), (Results(any_store), ended(run()))):
        assert results.attempts("r1") == stored
        assert results.runs() == [record]
        assert results.source("r1", "evals/a.py") == "pass\n"
        assert results.source("r1", "evals/b.py") is None
    assert any_store.place.entries(layout.JOURNALS) == []


def test_plain_duckdb_reads_every_table_with_one_schema_and_the_version(project, store):
    save(store, [attempt(run_id="r1")])
    assert project.rows("spans") == project.rows("diffs") == []
    verified = [MISSED_CALL | {"hidden_tests": [{"name": "test_a", "status": "failed"}]}]
    verified[0]["artifacts"] = [{"path": "a.txt", "size": 1, "text": "a"}]
    calls = [{"role": "agent", "endpoint": "e", "started_at": 0}]
    save(
        store,
        [full_attempt(run_id="r2", model_calls=calls, assertions=verified)],
        sources={"a.py": ""},
    )

    for table in TABLES:
        files = list(map(str, Path(store.location, "results", table).iterdir()))
        schemas = {
            repr(duckdb.execute("describe from read_parquet(?)", [f]).fetchall()) for f in files
        }
        assert len(schemas) == 1
        stamps = duckdb.execute("select key, value from parquet_kv_metadata(?)", [files]).fetchall()
        assert stamps.count((b"evalyard_format", b"1")) == 2
        described = duckdb.execute("describe from read_parquet(?)", [files]).fetchall()
        declared = [(name, duckdb.dtype(kind)) for name, kind in TABLES[table].columns.items()]
        assert [(name, duckdb.dtype(kind)) for name, kind, *_ in described] == declared
        assert project.rows(table)
    assert project.rows(
        "attempts", "input_tokens, test_s, retries, round(spent_usd, 3) spent", "where model = 'm1'"
    ) == [{"input_tokens": 10, "test_s": 0.4, "retries": 1, "spent": 0.013}]
    assert project.rows(
        "events", "origin, role, text", "where run_id = 'r1' order by position"
    ) == [
        {"origin": "runner", "role": "user", "text": "Where is it?"},
        {"origin": "agent", "role": "assistant", "text": "On its way."},
    ]


def test_a_later_attempt_replaces_the_earlier_in_every_table(any_store):
    writer = any_store.begin(run(), {})
    writer.append(full_attempt())
    writer.append_spans(attempt().key, [Span(**SPAN)])
    writer.append(attempt())
    expected = dict.fromkeys(TABLES, 0) | {"events": 2}
    expected |= dict.fromkeys(("runs", "attempts", "assertions", "turns"), 1)
    assert counts(any_store) == expected
    writer.finish(ended(run()))
    assert counts(any_store) == expected


def test_a_resumed_run_keeps_its_rows_and_replaces_those_run_again(any_store):
    save(any_store, [full_attempt("a"), full_attempt("b")], sources={"a.py": "1"}, status="halted")
    writer = any_store.begin(run(), {"a.py": "1", "b.py": "2"})
    writer.append(attempt("b"))
    writer.append(attempt("c"))
    expected = [full_attempt("a"), attempt("b"), attempt("c")]
    assert Results(any_store).attempts("r1") == expected
    assert Results(any_store).runs() == [run()]
    live_counts = counts(any_store)
    writer.finish(ended(run()))
    assert Results(any_store).attempts("r1") == expected
    assert counts(any_store) == live_counts
    assert live_counts["sources"] == 2


def test_a_live_run_is_neither_resumed_nor_recovered(any_store):
    writer = any_store.begin(run(), {})
    with pytest.raises(UsageError, match="still going"):
        any_store.begin(run(), {})
    assert any_store.recover() == []
    writer.append(attempt())
    writer.finish(ended(run()))
    assert Results(any_store).attempts("r1") == [attempt()]


def test_late_spans_join_their_attempt(store):
    writer = store.begin(run(), {})
    writer.append(full_attempt())
    writer.append_spans(attempt().key, [Span(**SPAN | {"span_id": "late", "start": 1e30})])
    writer.finish(ended(run()))
    [result] = Results(store).attempts("r1")
    assert [span.span_id for span in result.spans] == ["s", "late"]


def test_a_run_stores_each_source_once_for_all_its_experiments(project, store):
    records = [run(experiment=name) for name in ("models/a", "models-a", "Models/A")]
    writers = [store.begin(record, {"a.py": "shared"}) for record in records]
    writers[1].add_sources({"helper.py": "own"})
    assert counts(store)["sources"] == 2
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda writer, record: writer.finish(ended(record)), writers, records))
    assert len(project.rows("sources")) == 2
    assert len(project.rows("runs")) == 3


def test_shards_are_followed_and_included(any_store):
    writer = any_store.begin(run(), {})
    shards = [Store(any_store.location).journal("r1", "baseline", name) for name in "01"]
    writer.append(attempt("own"))
    shards[0].append(full_attempt())
    assert writer.follow() == [full_attempt()]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: shards[n % 2].append(attempt("many", n)), range(40)))
    assert sorted(result.attempt for result in writer.follow()) == list(range(40))
    assert writer.follow() == []
    for shard in shards:
        shard.close()
    writer.finish(ended(run()))
    assert counts(any_store)["attempts"] == 42
    with pytest.raises(StoreError, match="same store"):
        any_store.journal("r1", "baseline", "late")


def test_a_run_on_another_machine_is_live_until_its_lease_lapses(s3):
    store = Store(s3)
    writer = store.begin(run(), {})
    writer.append(attempt())

    def renewed_elsewhere(seconds_ago):
        lease = {"owner": "elsewhere", "renewed": time.time() - seconds_ago}
        name = f"{layout.journal_folder('r1', 'baseline')}/live"
        store.place.write(name, json.dumps(lease).encode())

    renewed_elsewhere(1)
    assert store.recover() == []
    renewed_elsewhere(LAPSES_AFTER_S + 1)
    assert [record.status for record in store.recover()] == ["killed"]
    # It had only been cut off, and it still loses nothing.
    writer.append(attempt("later"))
    writer.finish(ended(run()))
    assert Results(store).attempts("r1") == [attempt("later"), attempt()]


def test_a_store_that_cannot_be_reached_gives_a_clear_error(s3, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match=r"could not be written at .*file.*permissions"):
        Store(str(tmp_path / "file")).begin(run(), {})
    with pytest.raises(StoreError, match=r"could not be written at s3://.*address"):
        Store("s3://No_Such_Bucket/x").begin(run(), {})
    with pytest.raises(UsageError, match="not an fsspec URL"):
        Store("nonsense://x")


def test_a_long_string_is_cut_in_the_tables_and_whole_in_a_side_file(any_store):
    text, fits = "é" * 200_000 + "end", "x" * 256 * 1024
    stored = attempt(turns=[reply(text)], metadata={"deep": [text]}, description=fits)
    save(any_store, [stored], sources={"big.py": text})
    results = Results(any_store)
    [row] = results.rows("select text from events where origin = 'agent'")
    [side] = any_store.place.entries("side")
    assert len(row["text"].encode()) <= 256 * 1024
    assert row["text"].endswith(f"é\n[cut from 400003 bytes; the whole text is in {side.name}]")
    assert any_store.place.read(side.name) == text.encode()
    assert results.execute("select description from attempts").fetchone() == (fits,)
    assert results.attempts("r1") == [stored]
    assert results.source("r1", "big.py") == text


def test_an_attachment_is_stored_once_and_read_back_whole(store):
    small, large = "AAAA" * 4096, "QUJD" * 5000
    files = [{"mime_type": "image/png", "data_base64": data} for data in (small, large)]
    sent = reply("") | {"input": {"text": "Look.", "files": files}}
    stored = [attempt(number=number, turns=[sent]) for number in range(3)]
    save(store, stored)
    results = Results(store)
    [side] = store.place.entries("side")
    [row] = results.rows("select distinct input from turns")
    kept, cut = (file["data_base64"] for file in row["input"]["files"])
    assert kept == small
    assert cut == f"{large[:64]}\n[cut from 20000 bytes; the whole text is in {side.name}]"
    assert results.attempts("r1") == stored


@pytest.mark.parametrize("most_bytes", [1, 10_000, 10**9])
def test_attempts_come_in_the_order_asked_whatever_the_batches(store, monkeypatch, most_bytes):
    monkeypatch.setattr("evalyard.results.store.batches.MOST_BYTES", most_bytes)
    ids = ["z", "1 a", "订单'"]
    stored = [full_attempt(id, number) for id in ids for number in range(2)]
    save(store, [*stored[::-1], attempt("c")])
    results = Results(store)
    whole = {one.key: one for one in results.attempts("r1")}
    expected = [whole[one.key] for one in stored]
    assert list(results.each_attempt("r1", "baseline", ids)) == expected
    numbers = dict.fromkeys(ids, 1) | {ids[0]: 0}
    picked = list(results.each_attempt("r1", "baseline", ids, numbers))
    assert picked == [expected[0], *expected[3::2]]


def test_an_attempt_of_many_megabytes_is_kept(store):
    events = [{"type": "thinking", "text": f"{n}" + "x" * 4000} for n in range(10_000)]
    stored = attempt(turns=[reply("") | {"turn": {"events": events}}])
    save(store, [attempt("a"), stored])
    assert Results(store).attempts("r1") == [attempt("a"), stored]


def test_odd_paths_and_ids_stay_as_they_are(tmp_path):
    store = Store(str(tmp_path / "it's [a] *store?" / "attempt=7"))
    ids = ['x","rows":', "'; drop view runs; --", "../..", "订单/迟到 ", "A", "a"]
    stored = [attempt(eval_id, experiment="组/it's") for eval_id in sorted(ids)]
    save(store, stored)
    assert Results(store).attempts("r1", "组/it's", ids) == stored


def test_the_store_ignores_itself_in_git_but_no_file_of_the_users(project, store):
    project.write({"shared/notes.txt": "", "shared/journal/2026/march.txt": "dear diary"})
    shared = Store(str(project.root / "shared"))
    for one in (store, shared):
        save(one, [attempt()])
        one.recover()
    subprocess.run(["git", "init", "-q"], cwd=project.root, check=True)
    status = subprocess.check_output(["git", "status", "-suall"], cwd=project.root, text=True)
    assert ".evalyard" not in status
    assert "shared/notes.txt" in status and "march.txt" in status


def test_the_stamp_changes_with_the_content_and_when_a_run_dies(store):
    stamps = [store.stamp()]
    writer = store.begin(run(), {})
    stamps.append(store.stamp())
    writer.append(attempt())
    stamps.append(store.stamp())
    writer._held.close()  # As when its process dies.
    stamps.append(store.stamp())
    store.recover()
    assert len({*stamps, store.stamp(), store.stamp()}) == 5


def test_reading_an_empty_store_finds_no_rows_and_creates_nothing(store):
    results = Results(store)
    assert [results.sql(f"from {table}").fetchall() for table in ATTEMPT_TABLES] == [[]] * len(
        ATTEMPT_TABLES
    )
    assert not Path(store.location).exists()
