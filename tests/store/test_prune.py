"""`evalyard prune` removes what it is asked to, and nothing that is still needed."""

import json
import random
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from evalyard.cli import prune as prune_command
from evalyard.model.errors import UsageError
from evalyard.model.labels import Label
from evalyard.project.loading import open_project
from evalyard.results import Results
from evalyard.results.analysis import confirm
from evalyard.results.analysis.accept import accept
from evalyard.results.store.labels import save_labels, save_sample
from evalyard.results.store.removal import plan_removal, remove
from evalyard.results.store.side_files import MAX_BYTES
from evalyard.results.store.writer import Store
from tests.repositories import commit
from tests.stats.nights import Nights
from tests.store.samples import NOON, attempt, reply, run, save


@pytest.fixture
def prune(project, capsys, monkeypatch):
    monkeypatch.setenv("EVALYARD_PROJECT", "shop")

    def prune(**options):
        with open_project(project.root):
            prune_command.command(project=project.root, as_json=True, **options)
        return json.loads(capsys.readouterr().out)

    return prune


def add(store, run_id, text="", project="shop", fields=None, **record):
    turns = [reply(text * MAX_BYTES + "!")]
    result = attempt(run_id=run_id, turns=turns, **fields or {})
    save(store, [result], run(run_id, project=project, **record), {"evals/a_eval.py": "pass"})


def files(store):
    return [one for folder in ("results", "side", "samples") for one in store.place.entries(folder)]


def replies(store):
    with Results(store) as results:
        found = [one for run_id in results.run_ids() for one in results.attempts(run_id)]
        assert results.execute("select count(*) from turns").fetchone() == (len(found),)
    texts = {one.run_id: one.turns[0].turn.events[0].text for one in found}
    assert all(text.endswith("!") for text in texts.values())
    return {run_id: text[0] for run_id, text in texts.items()}


def test_it_keeps_what_is_needed_and_what_is_another_projects(any_store, prune, monkeypatch):
    store = any_store
    monkeypatch.setenv("EVALYARD_STORE", store.location)
    add(store, "r1", "a")
    save_sample(store, "r1", ["x"])
    add(store, "r2", "b")
    add(store, "r3", "b", project="care")
    add(store, "r4", "c")
    key = {"run_id": "r4", "experiment": "baseline", "eval_id": "orders/late", "attempt": 0}
    verdict = {"judge": "tone", "passed": True, "random": True, "labelled_at": NOON}
    save_labels(store, [Label(label_id="x", position=0, **key, **verdict)])
    add(store, "r5", "d")
    add(store, "r6", "e")
    live = store.begin(run("r7", project="shop"), {})
    live.append(attempt(run_id="r7", turns=[reply("e" * MAX_BYTES + "!")]))
    add(store, "r8", "d", reused=1, fields={"cached_from": "r5"})
    add(store, "r9", "d", rescored_from="r8")

    before = files(store)
    dry = prune(keep=1, drop_history=True, dry=True)
    assert files(store) == before
    done = prune(keep=1, drop_history=True)
    assert done == dry | {"dry": False}
    assert done["removed"] == ["r1", "r2", "r6"]
    reasons = {"r4": "labelled", "r5": "referred_to", "r7": "live", "r8": "referred_to"}
    assert done["kept"] == reasons | {"r9": "recent"}
    assert done["bytes"] == sum(one.size for one in set(before) - set(files(store)))
    assert replies(store) == {"r3": "b", "r4": "c", "r5": "d", "r7": "e", "r8": "d", "r9": "d"}
    assert (len(store.place.entries("side")), store.place.entries("samples")) == (4, [])
    live.release()


def test_by_age(store, prune):
    add(store, "r1")
    add(store, "r2")
    now = datetime.now(UTC)
    store.begin(run("r3", project="shop", started_at=now), {}).release()
    assert prune(older_than="1 week")["removed"] == []
    assert prune(older_than="7d", keep=2, drop_history=True)["removed"] == ["r1"]
    assert prune(older_than="7D", drop_history=True)["kept"] == {"r3": "recent"}
    for age in ("30", "-1d", "3m", ""):
        with pytest.raises(UsageError, match="such as 12h"):
            prune(older_than=age)


def test_alone_it_removes_only_what_a_run_deleted_by_hand_has_left(store, prune):
    add(store, "r1", "a")
    add(store, "r2", "b")
    for file in Path(store.location).glob("results/*/r1.*"):
        file.unlink()
    for name in ("side/notes.txt", "samples/r0/a.json", "results/sources/mine.parquet"):
        store.place.write(name, next(Path(store.location).glob("results/runs/*")).read_bytes())
    assert prune()["files"] == 1
    assert (replies(store), len(store.place.entries("side"))) == ({"r2": "b"}, 2)


def test_in_a_shared_store_it_removes_an_old_run_only_on_proof(project, prune, monkeypatch):
    store = Store(str(project.root.parent / "shared"))
    monkeypatch.setenv("EVALYARD_STORE", store.location)
    sha = commit(project.root, "First", {"evals/a_eval.py": ""})
    for run_id, at in {"r1": sha, "r2": None, "r3": "a" * 40}.items():
        add(store, run_id, project=None, git_commit=at)
    done = prune(keep=0, drop_history=True)
    assert (done["removed"], done["kept"]) == (["r1"], {"r2": "unclaimed"})
    assert list(replies(store)) == ["r2", "r3"]


def test_it_spares_a_run_that_is_resumed_and_a_text_that_is_stored_again(store):
    add(store, "r1", "a")
    add(store, "r2", "b")
    removal = plan_removal(store.place, {"r1"})
    resumed = store.begin(run("r1", project="shop"), {})
    assert remove(store.place, removal).files == []
    resumed.release()
    store.recover()
    removal = plan_removal(store.place, {"r1"})
    add(store, "r3", "a")
    remove(store.place, removal)
    assert replies(store) == {"r2": "b", "r3": "a"}


@pytest.mark.parametrize("seed", range(2))
def test_confirm_knows_the_same_after_it(store, project, prune, monkeypatch, seed):
    monkeypatch.setattr(confirm, "NIGHTS", 3)
    monkeypatch.setattr("evalyard.runtime.root._root", project.root)
    nights, draw = Nights(store.location), random.Random(seed)
    main = {"git_branch": "main", "git_base": "main"}
    nights.add({"steady": "P", "rare": "P", "broken": "P", "known": "F"}, **main)
    with Results(store) as results:
        accept(results, project.root, ["known"])
    nights.add({"steady": "P"}, git_branch="merged", git_base="main")
    for night in range(9):
        evals = {"steady": draw.choice("PF"), "broken": "F" if night else "P", "known": "F"}
        evals |= {"rare": "P"} if night == 4 else {}
        findings = {"regressed": ["broken"]} if night in (1, 2) else None
        nights.add(evals, findings=findings, filtered=night != 4, **main)

    def pasts():
        tonight = run("r999", eval_ids=["steady", "rare", "broken", "known"], **main)
        writer = store.begin(tonight, {})
        for name in tonight.eval_ids:
            writer.append(attempt(name, run_id="r999"))
        with Results(store) as results:
            found = confirm.Confirmation(results, tonight).pasts
        writer.release()
        shutil.rmtree(Path(store.location, "journal"))
        return found

    before = pasts()
    done = prune(keep=0)
    assert {"r002", "r003"} <= set(done["removed"])
    assert done["kept"]["r001"] == "accepted"
    assert pasts() == before
    assert before["broken"].regressed


_KILLED_AT = """
import os, sys
from evalyard.cli.prune import command
from evalyard.results.store.backends.folder import Folder

remove, left = Folder.remove, int(sys.argv[1])

def counting(self, name):
    global left
    left -= name.startswith(("results", "side"))
    if left < 0:
        os.kill(os.getpid(), 9)
    remove(self, name)

Folder.remove = counting
command(keep=1, drop_history=True)
"""


def test_it_can_be_killed_at_any_point(store, project, prune):
    for run_id, text in {"r1": "a", "r2": "b", "r3": "c"}.items():
        add(store, run_id, text)
    for removed, left in ((1, ["r1", "r3"]), (5, ["r3"]), (9, ["r3"])):
        killed = subprocess.run([sys.executable, "-c", _KILLED_AT, str(removed)], cwd=project.root)
        assert (killed.returncode, sorted(replies(store))) == (-9, left)
    prune(keep=1, drop_history=True)
    assert len([one for one in files(store) if "/r3." not in one.name]) == 1
    assert replies(store) == {"r3": "c"}
