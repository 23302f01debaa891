"""Ids, filters, settings and fingerprints."""

import json
import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st

from evalyard.project.digests import digest_of_value
from evalyard.project.selection import select
from tests.running.kit import last_run

EVALS = """
    from evalyard import define_eval

    print("noise at import")

    @define_eval(tags=["smoke"], timeout=7)
    async def test(t):
        "Says hello."
        t.skip("nothing to do")

    @define_eval(rows=[{"id": "7 ü"}, {"id": 10}], key="id")
    async def keyed(t, row):
        assert row
"""
EXPERIMENT = """
    from evalyard import define_agent, define_experiment

    experiment = define_experiment(agent=define_agent(print), runs=2, max_concurrency=3)
"""
FILES = {
    "evals/a/same_eval.py": EVALS,
    "evals/b/same_eval.py": EVALS,
    "evals/.hidden/x_eval.py": "raise OSError",
    "evals/node_modules/x_eval.py": "raise OSError",
    "evals/env/pyvenv.cfg": "",
    "evals/env/x_eval.py": "raise OSError",
    "experiments/group/one.py": EXPERIMENT,
    "experiments/group/two.py": EXPERIMENT,
    "experiments/_helper.py": "raise OSError",
}


def test_ids_come_from_paths_names_and_keys(project):
    project.write(FILES)
    listing = json.loads(project.cli("list", "--json").stdout)
    ends = ["", "/keyed/7 ü", "/keyed/10"]
    assert [it["id"] for it in listing["evals"]] == [f"{f}/same{e}" for f in "ab" for e in ends]
    assert listing["evals"][0]["description"] == "Says hello."
    assert [it["id"] for it in listing["experiments"]] == ["group/one", "group/two"]
    tagged = json.loads(project.cli("list", "b", "--tag", "smoke", "--json").stdout)
    assert [it["id"] for it in tagged["evals"]] == ["b/same"]


def test_a_flag_beats_a_variable_which_beats_the_experiment(project):
    project.write(FILES | {".env": "\ufeffEVALYARD_RUNS=3\r\nEVALYARD_TIMEOUT=5\r\n"})
    project.cli("run", "group", "a/same/", "--timeout", 9)
    run = last_run(project)
    assert (run["runs"], run["timeout"], run["max_concurrency"]) == (3, 9, 3)
    counts = project.rows("attempts", "experiment, count(*) as n", "group by 1 order by 1")
    assert [tuple(row.values()) for row in counts] == [("group/one", 6), ("group/two", 6)]


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys; from evalyard import *; import evalyard.adapters; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "evalyard.authoring.definitions" in loaded
    assert {"prefect", "duckdb", "pyarrow", "openai", "docker"}.isdisjoint(loaded)


@given(st.sets(st.text("ab/", min_size=1, max_size=4), min_size=1), st.data())
def test_a_whole_id_selects_itself_and_a_beginning_all_that_it_begins(ids, data):
    chosen = data.draw(st.sampled_from(sorted(ids)))
    start = chosen[: data.draw(st.integers(1, len(chosen)))]
    expected = {start} if start in ids else {id for id in ids if id.startswith(start)}
    assert set(select(ids, [start])) == expected


values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.text("1a", max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=3),
)


@given(values, values)
def test_rows_have_the_same_hash_only_when_they_are_equal(a, b):
    same = json.dumps(a, sort_keys=True) == json.dumps(b, sort_keys=True)
    assert (digest_of_value(a) == digest_of_value(b)) == same
    assert digest_of_value({"a": a, "b": b}) == digest_of_value({"b": b, "a": a})


def test_linked_folders_are_entered_once_and_a_name_may_hold_a_dot(project, tmp_path):
    files = {
        "../suite/v1.2_eval.py": EVALS,
        "evals/own_eval.py": EVALS,
        "experiments/_base.py": EXPERIMENT,
        "experiments/gpt-4.1.py": "from ._base import experiment",
    }
    project.write(files)
    (project.root / "evals/linked").symlink_to(tmp_path / "suite")
    (tmp_path / "suite/back").symlink_to(project.root / "evals")
    listing = json.loads(project.cli("list", "--tag", "smoke", "--json").stdout)
    assert [it["id"] for it in listing["evals"]] == ["linked/v1.2", "own"]
    assert [it["id"] for it in listing["experiments"]] == ["gpt-4.1"]
    (project.root / "evals/gone_eval.py").symlink_to("nowhere")
    assert "evals/gone_eval.py could not be imported" in project.cli("list", code=2).stderr
