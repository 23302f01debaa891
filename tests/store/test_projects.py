"""Projects that share a store keep their histories apart, and none loses its own."""

import json
import shutil

import pytest

from evalyard.authoring.definitions import Config
from evalyard.model.errors import UsageError
from evalyard.project.plan import Project
from evalyard.results import Results, open_results, summarise, trend
from evalyard.results.store.writer import Store
from tests import support
from tests.repositories import commit, git
from tests.store.samples import attempt, run, save


def at(root, store=None, name=None):
    (root / "evals").mkdir(parents=True, exist_ok=True)
    return Project(root, Config(name=name), str(store or root / ".evalyard"))


def add(project, run_id):
    record = run(run_id, project=project.identity.id)
    save(Store.of(project), [attempt(run_id=run_id)], record)


def ids(project):
    with Results(project) as results:
        listed = results.execute("select distinct run_id from attempts order by 1").fetchall()
        assert [run_id for (run_id,) in listed] == results.run_ids()
        return results.run_ids()


def test_each_project_reads_only_its_own_runs(any_store, tmp_path):
    shop, care = (at(tmp_path / name, any_store.location) for name in ("shop", "care"))
    for project, run_id in ((shop, "r1"), (care, "r2"), (shop, "r3"), (care, "r4")):
        add(project, run_id)
    live = Store.of(care).begin(run("r5", project=care.identity.id), {})
    live.append(attempt(run_id="r5"))
    assert (ids(shop), ids(care)) == (["r1", "r3"], ["r2", "r4", "r5"])
    with Results(shop) as results:
        assert (results.resolve("latest"), results.resolve("previous")) == ("r3", "r1")
        assert [point.run_id for point in trend(results)] == ["r1", "r3"]
    with Results(any_store) as everything:
        (third,) = everything.runs(run_id="r3")
        assert everything.previous(third).run_id == "r1"
        assert [one.run_id for one in everything.history(third)] == ["r1"]
    hint = f"EVALYARD_PROJECT .*{care.identity.id}"
    newcomer = at(tmp_path / "new", any_store.location)
    with Results(newcomer) as results, pytest.raises(UsageError, match=hint):
        results.resolve("latest")
    live.release()


@pytest.mark.parametrize("shared", [False, True])
def test_history_follows_a_project_as_it_grows_up(tmp_path, shared):
    store = tmp_path / "store" if shared else None
    add(at(tmp_path / "draft", store), "r1")
    root = (tmp_path / "draft").rename(tmp_path / "shop")
    steps = [
        lambda: None,
        lambda: commit(root, "First", {"evals/a_eval.py": ""}),
        lambda: git(root, "remote", "add", "origin", "git@example.com:acme/shop.git"),
        lambda: git(root, "remote", "set-url", "origin", "git@example.com:sales/shop.git"),
    ]
    made, seen = ["r1"], set()
    for step in steps:
        step()
        assert ids(at(root, store)) == made
        made.append(f"r{len(made) + 1}")
        add(at(root, store), made[-1])
        seen.add(at(root, store).identity.id)
    assert len(seen) == len(steps)
    assert git(root, "status", "--porcelain") == ""
    add(at(root, store, "Shop"), "r6")
    assert ids(at(root, store, "Shop")) == [*made, "r6"]
    if shared:
        git(tmp_path, "clone", str(root), "worker")
        assert ids(at(tmp_path / "worker", store, "Shop")) == [*made, "r6"]


def test_a_project_that_began_as_a_copy_inherits_nothing_later(tmp_path):
    store = tmp_path / "store"
    add(at(tmp_path / "shop", store, "Shop"), "r1")
    shutil.copytree(tmp_path / "shop", tmp_path / "care")
    assert ids(at(tmp_path / "care", store, "Care")) == []
    assert ids(at(tmp_path / "shop", store, "Other")) == []

    commit(root := tmp_path / "template", "First", {})
    git(root, "remote", "add", "origin", "https://example.com/acme/template")
    git(tmp_path, "clone", str(root), "fork")
    add(at(tmp_path / "fork", store), "r2")
    git(tmp_path / "fork", "remote", "set-url", "origin", "https://example.com/acme/fork")
    add(at(tmp_path / "fork", store), "r3")
    add(at(root, store), "r4")
    assert (ids(at(tmp_path / "fork", store)), ids(at(root, store))) == (["r2", "r3"], ["r2", "r4"])


def test_runs_of_the_first_release_stay_with_the_project_that_made_them(tmp_path, monkeypatch):
    store, file = Store(str(tmp_path / "store")), "evals/a_eval.py"
    shop = commit(tmp_path / "shop", "Shop", {file: "", "care/evals/b_eval.py": ""})
    other = commit(tmp_path / "other", "Other", {file: ""})
    commit(tmp_path / "new", "New", {file: ""})
    for run_id, sha, source in (
        ("r1", shop, file),
        ("r2", other, file),
        ("r3", shop, "evals/b_eval.py"),
    ):
        save(store, [attempt(run_id=run_id)], run(run_id, git_commit=sha), {source: "pass"})
    found = {
        n: ids(at(tmp_path / n, store.location)) for n in ("shop", "other", "shop/care", "new")
    }
    assert found == {"shop": ["r1"], "other": ["r2"], "shop/care": ["r3"], "new": []}
    git(tmp_path, "clone", "--depth=1", (tmp_path / "shop").as_uri(), "worker")
    assert ids(at(tmp_path / "worker/care", store.location)) == ["r3"]
    monkeypatch.setenv("EVALYARD_STORE", store.location)
    with open_results(tmp_path / "new") as results:
        assert results.run_ids() == ["r1", "r2", "r3"]


def test_a_reader_needs_only_the_address_of_the_store(tmp_path, monkeypatch):
    store = tmp_path / "store"
    shop, care = at(tmp_path / "shop", store), at(tmp_path / "care", store)
    for project, run_id in ((shop, "r1"), (care, "r2"), (shop, "r3")):
        add(project, run_id)
    desk = support.Project(tmp_path / "desk")
    desk.env["EVALYARD_STORE"] = str(store)
    query = "select count(distinct project) as n from rated_attempts"
    assert json.loads(desk.cli("sql", query, "--json").stdout) == [{"n": 2}]
    assert json.loads(desk.cli("show", "--json").stdout)["run_id"] == "r3"
    chosen = {"EVALYARD_PROJECT": care.identity.id}
    assert json.loads(desk.cli("report", "--json", env=chosen).stdout)["run_id"] == "r2"
    assert care.identity.id in desk.cli("view", code=2).stderr
    assert not list(desk.root.iterdir())

    monkeypatch.chdir(desk.root)
    monkeypatch.setattr("evalyard.project.loading._loaded", None)
    monkeypatch.setenv("EVALYARD_STORE", "../store")
    with open_results() as results:
        assert summarise(results, "r3").experiments[0].change is not None
        assert summarise(results, "r2").experiments[0].change is None
    monkeypatch.setenv("EVALYARD_STORE", "../typo")
    with pytest.raises(UsageError, match="there is no folder"):
        open_results()


def test_a_first_run_is_not_judged_by_another_projects_history(tmp_path):
    files = {
        "experiments/nightly.py": """
            import os
            from evalyard import Turn, define_agent, define_experiment
            from evalyard.adapters import Message

            @define_agent(revision="1")
            async def agent(input, ctx):
                return Turn(events=[Message(role="assistant", text=os.environ["ANSWER"])])

            experiment = define_experiment(agent=agent, runs=5)
        """,
        "evals/answer_eval.py": """
            from evalyard import define_eval

            @define_eval
            async def test(t):
                await t.send("Well?")
                assert t.reply == "good"
        """,
    }
    shop, care = (support.Project(tmp_path / name).write(files) for name in ("shop", "care"))
    store = {"EVALYARD_STORE": str(tmp_path / "store")}
    shop.env, care.env = store | {"ANSWER": "good"}, store | {"ANSWER": "bad"}
    shop.cli("run")
    assert "no earlier run" in care.cli("run", "--failed", code=2).stderr
    first = json.loads(care.cli("run", "--confirm", "--json", code=1).stdout)
    (nightly,) = first["experiments"]
    assert (first["regressed"], nightly["change"]) == ([], None)
    assert nightly["run"]["findings"]["never_passed"] == ["answer"]
    assert nightly["run"]["project_name"] == "care"
    assert "reuse" in shop.cli("run", "--dry", "--json").stdout
