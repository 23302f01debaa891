"""From a repository's history to evals that are sound, and that a real agent solves."""

import csv
import json

import pytest

from evalyard.datasets import load_repo_tasks
from evalyard.model.errors import UsageError
from evalyard.runtime.root import set_project_root
from evalyard.testing import ScriptedModel
from tests.coding.programs import CLAUDE, installed, shell
from tests.repositories import commit, git
from tests.support import needs

pytestmark = needs("bwrap")

COMMAND = "python3 -m unittest discover -s tests"
CASE = """
import unittest, shop
class Shop(unittest.TestCase):
    def test_{0}(self): self.assertEqual(shop.{0}, {1})
"""
EXPERIMENT = """
from evalyard import define_experiment, define_sandbox_agent
from evalyard.sandboxes import local_sandbox

@define_sandbox_agent
async def curious(input, ctx):
    script = "git log --all --format=%s; ls tests; tail -n +3 /proc/net/dev | cut -d: -f1"
    return (await ctx.sandbox.run_shell(script)).stdout

experiment = define_experiment(agent=curious, sandbox=local_sandbox(network=True))
"""
FLAKY = """
import random, unittest
class Luck(unittest.TestCase): pass
for n in range(12):
    setattr(Luck, f"test_{n}", lambda self: self.assertLess(random.random(), 0.5))
"""


def build(folder, fixes):
    """A `src/` layout, with these many fixes and a commit for each reason to pass one over."""
    values = {"base": 0}

    def change(message, tests, **new):
        values.update(new)
        source = "".join(f"{name} = {value}\n" for name, value in values.items())
        return commit(folder, message, {"src/shop/__init__.py": source, **tests})

    change("Start", {"tests/test_base.py": CASE.format("base", 0), "src/shop/old.py": ""})
    for n in range(fixes):
        more = {"src/shop/old.py": None, "src/shop/logo.bin": b"\0\xff"} if n == 0 else {}
        tests = {f"tests/test_v{n}.py": CASE.format(f"v{n}", n), **more}
        change(f"Set v{n} to {n}\n\nSigned-off-by: Test", tests, **{f"v{n}": n})
    change("Only code", {}, unused=1)
    change("Only tests", {"tests/test_again.py": CASE.format("base", 0), "README.md": "Hi"})
    change("No bug", {"tests/test_more.py": CASE.format("base", 0)}, unused=2)
    return folder


def test_ten_evals_are_mined_and_sound(project):
    repo = build(project.root / "vendor/my-shop", 10)
    project.write({"experiments/coder.py": EXPERIMENT, "evals/.keep": ""})
    arguments = ("mine", repo, "--command", COMMAND, "--repeats", 2)
    done = project.cli(*arguments, "--json")
    report = json.loads(done.stdout)
    assert len(report["mined"]) == 10 and "[14/14]" in done.stderr
    assert list(report["passed_over"].values()) == [
        "no test goes from failing to passing",
        "it changes no code",
        "it changes no test",
        "it has no parent",
    ]
    file = project.root / "data/my_shop.jsonl"
    *_, second, first = rows = [json.loads(line) for line in file.read_text().splitlines()]
    assert (first["problem_statement"], first["repo"]) == ("Set v0 to 0", "vendor/my-shop")
    assert first["base_commit"] == git(repo, "rev-list", "--max-parents=0", "HEAD")
    assert second["FAIL_TO_PASS"] == ["tests/test_v1.py::Shop::test_v1"]
    assert [name[-4:] for name in second["PASS_TO_PASS"]] == ["base", "t_v0"]

    rows[0]["problem_statement"] = "Edited"
    file.write_text(edited := "\n".join(map(json.dumps, rows)))
    assert "0 evals from 4 commits" in project.cli(*arguments, "--last", 4).stdout
    assert file.read_text() == edited
    assert project.cli("check").stdout == "10 sound.\n"


def test_a_swe_bench_file_gives_the_parent_no_future_and_no_network(project):
    repo = build(project.root / "clones/acme__shop", 2)
    row = {
        "repo": "acme/shop",
        "instance_id": "acme__shop-1",
        "base_commit": git(repo, "rev-parse", "HEAD~5"),
        "patch": git(repo, "diff", "--binary", "HEAD~5", "HEAD~4", "--", "src"),
        "test_patch": git(repo, "diff", "HEAD~5", "HEAD~4", "--", "tests"),
        "problem_statement": "Set v0 {please}",
        "hints_text": "",
        "version": "1.0",
        "FAIL_TO_PASS": json.dumps(["test_v0 (test_v0.Shop)"]),
        "PASS_TO_PASS": json.dumps(["tests/test_base.py::Shop::test_base"]),
    }
    with (project.root / "swe.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([row.keys(), row.values()])
    loader = f"""
        from evalyard.datasets import load_repo_tasks
        tasks = load_repo_tasks("swe.csv", repos="clones", command={COMMAND!r})
    """
    project.write({"experiments/coder.py": EXPERIMENT, "evals/swe_eval.py": loader})
    project.cli("run", code=1)
    [reply] = project.rows("events", "text", "where role = 'assistant'")
    assert reply["text"].split() == ["Start", "test_base.py", "lo"]
    found = project.rows("hidden_tests", "status, required", "order by name")
    assert [tuple(one.values()) for one in found] == [("passed", True), ("errored", True)]


def test_flaky_tests_are_dropped(project):
    repo = project.root / "shop"
    commit(repo, "Start", {"shop.py": "a = 0", "tests/test_luck.py": FLAKY})
    commit(repo, "Fix", {"shop.py": "a = 1", "tests/test_a.py": CASE.format("a", 1)})
    project.write({"experiments/coder.py": EXPERIMENT, "evals/.keep": ""})
    done = project.cli("mine", repo, "--command", COMMAND, "--json")
    row, flaky = json.loads((project.root / "data/shop.jsonl").read_text()), done.stdout
    flaky = set(json.loads(flaky)["flaky"])
    assert "tests/test_a.py::Shop::test_a" in row["FAIL_TO_PASS"]
    assert flaky and flaky.isdisjoint(row["FAIL_TO_PASS"] + row["PASS_TO_PASS"])


@installed("claude")
def test_claude_code_solves_a_mined_eval(offline_project):
    project = offline_project
    project.cli("mine", build(project.root / "shop", 1), "--command", COMMAND, "--repeats", 2)
    work = "echo 'v0 = 0' >>src/shop/__init__.py; echo 'import shop' >tests/test_v0.py"

    def script(request):
        return "Done." if request.tool_results else shell(request, work)

    with ScriptedModel(script) as model:
        project.write({"experiments/claude.py": CLAUDE.experiment(model)}).cli("run")
    assert project.rows("attempts", "outcome") == [{"outcome": "passed"}]


def test_a_faulty_row_is_named(project):
    row = {"instance_id": "a", "repo": "r", "base_commit": "c", "problem_statement": "p"}
    set_project_root(project.root)
    try:
        for rows, problem in [
            ([row], "FAIL_TO_PASS"),
            ([row | {"FAIL_TO_PASS": "test_a"}], "Give a list of tests"),
            ([row | {"FAIL_TO_PASS": ["test_a"]}] * 2, "occurs twice"),
        ]:
            project.write({"rows.json": json.dumps(rows)})
            with pytest.raises(UsageError, match=problem):
                load_repo_tasks("rows.json")
    finally:
        set_project_root(None)
