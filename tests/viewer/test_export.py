"""What `view --out` writes, and what it leaves alone."""

import os
import re
from html import unescape

import pytest
from playwright.sync_api import expect

from evalyard.model.errors import UsageError
from evalyard.viewer import export, search
from evalyard.viewer.catalog import Catalog
from evalyard.viewer.rendering import Renderer
from tests.store.samples import attempt, full_attempt, reply, run, turn
from tests.viewer.shop import call, save, say

RENDERER = Renderer(None)


def write(store, folder, last=None):
    export.export(Catalog(store, last), RENDERER, folder)
    return {path.name for path in (folder / "runs").glob("*")}


def test_every_link_is_relative_and_leads_to_a_file(export_folder):
    targets = {
        os.path.normpath(page.parent / unescape(link))
        for page in export_folder.rglob("*.html")
        for link in re.findall(r'(?:href|src)="(?!http)([^"#?]+)', page.read_text())
    }
    assert len(targets) > 400
    assert all(target.startswith(str(export_folder)) for target in targets)
    assert [target for target in targets if not os.path.isfile(target)] == []


def test_words_that_were_written_in_separate_batches_are_found_together(
    tab, store, tmp_path, monkeypatch
):
    monkeypatch.setattr(search, "_BATCH_BYTES", 1)
    replies = {"both": ["kettle", "toaster"], "one": ["kettle", "kettle"]}
    attempts = [
        attempt(id, number, turns=[reply(text)])
        for id, texts in replies.items()
        for number, text in enumerate(texts)
    ]
    save(store, run(eval_ids=list(replies)), attempts)
    write(store, tmp_path / "site")
    tab.goto((tmp_path / "site/runs/r1/baseline/index.html").as_uri())
    for words, found in (("toaster kettle", ["both"]), ("kettle", ["both", "one"])):
        tab.get_by_role("searchbox").fill(words)
        expect(tab.locator("#grid-body th")).to_have_text(found)


def test_an_empty_store_exports_its_empty_states(store, tmp_path):
    write(store, tmp_path / "site")
    assert "No runs yet" in (tmp_path / "site/index.html").read_text()
    assert "Nothing to compare yet" in (tmp_path / "site/compare/index.html").read_text()


def test_transcripts_that_differ_in_wording_also_show_where_their_calls_do(store, tmp_path):
    for run_id, outcome in (("r1", "passed"), ("r2", "failed")):
        events = [say(f"I am {run_id}."), *call("1", "find", 1, 2), *call("2", outcome, 1, 2)]
        result = attempt(run_id=run_id, outcome=outcome, turns=[turn(events=events)])
        save(store, run(run_id), [result])
    write(store, tmp_path / "site")
    page = (tmp_path / "site/compare/r1/baseline/r2/baseline/orders~late/index.html").read_text()
    marks = re.findall(r'id="(difference|calls|[ab]-\d)"', page)
    assert marks == ["a-1", "b-1", "difference", "a-2", "a-3", "b-2", "b-3", "calls", "a-4", "b-4"]


@pytest.mark.parametrize("out", ["notes", "notes/index.html", "notes/index.html/below"])
def test_what_is_not_an_export_is_never_overwritten(store, project, out):
    project.write({"notes/index.html": "mine"})
    with pytest.raises(UsageError, match="--out"):
        write(store, project.root / out)
    assert [file.read_text() for file in (project.root / "notes").iterdir()] == ["mine"]


def test_an_earlier_export_is_replaced_and_the_users_files_stay(store, tmp_path):
    site = tmp_path / "site"
    save(store, run("r1"), [full_attempt(run_id="r1")])
    assert write(store, site) == {"r1"}
    (site / "CNAME").write_text("mine")
    save(store, run("r2"), [attempt(run_id="r2")])
    assert write(store, site, last=1) == {"r2"}
    assert (site / "CNAME").read_text() == "mine"


def test_the_last_whole_run_stays_behind_filtered_ones(store, tmp_path):
    for run_id, filtered in (("r1", False), ("r2", False), ("r3", True)):
        save(store, run(run_id, filtered=filtered), [attempt(run_id=run_id)])
    assert write(store, tmp_path / "site", last=1) == {"r2", "r3"}


def test_too_many_attempts_are_refused_before_anything_is_written(store, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "MOST_ATTEMPTS", 1)
    save(store, run(settings={"agent": "shop", "runs": 2}), [attempt(number=n) for n in (0, 1)])
    with pytest.raises(UsageError, match="--last"):
        write(store, tmp_path / "site")
    assert not (tmp_path / "site").exists()


@pytest.mark.parametrize(
    ("record", "fields", "shown"),
    [
        ({"settings": {"agent": "shop", "early_exit": True}}, {}, "pass@1"),
        ({"reused": 1}, {"cached_from": "r0"}, "verdicts but no rates"),
        ({}, {"scored_only": True}, "left out of pass rates"),
        ({}, {"outcome": "skipped", "skip_reason": "not today"}, "not today"),
        ({}, {"outcome": None, "stop_reason": "budget", "turns": []}, "stopped before"),
        (
            {"findings": {"excused": ["orders/late"]}},
            {"outcome": "failed"},
            '"passed",["flaky","excused"]',
        ),
        ({"rescored_from": "r0"}, {"diff": []}, "changed no file"),
    ],
)
def test_every_kind_of_run_has_its_pages(store, tmp_path, record, fields, shown):
    save(store, run(**record), [attempt(**fields)])
    write(store, tmp_path / "site")
    assert any(shown in page.read_text() for page in (tmp_path / "site").rglob("*.html"))


@pytest.mark.parametrize(
    ("findings", "shown"),
    [({"regressed": ["orders/late"]}, ">regressed<"), ({"suite_dropped": True}, "below its")],
)
def test_the_overview_shows_what_confirming_found(store, tmp_path, findings, shown):
    save(store, run(), [attempt()])
    save(store, run("r2", findings=findings), [attempt(run_id="r2", outcome="failed")])
    write(store, tmp_path / "site")
    overview = (tmp_path / "site" / "index.html").read_text()
    assert shown in overview and ">no clear change<" not in overview


def test_options_that_do_not_go_together_are_refused(project):
    assert "needs --out" in project.cli("view", "--last", 3, code=2).stderr
