"""`evalyard bisect` in real git."""

import json

import pytest

import evalyard
from evalyard.model.errors import UsageError
from tests.against.kit import clone, commit, shop, snapshot


def test_it_names_the_commit_passes_over_one_that_does_not_load_and_is_no_history(
    project, tmp_path
):
    good = shop(project, rate=0.9)
    commit(project, {"shop.py": "BROKEN = [\n"}, "Leave a bracket open")
    commit(project, {"shop.py": "BROKEN = []\n"}, "Close it")
    culprit = commit(project, {"shop.py": "BROKEN = ['q1']\n"}, "Shorten the prompt")
    commit(project, {"README.md": "A shop."})
    ci = clone(project, tmp_path / "ci", "--depth=1")
    before = snapshot(ci.root)

    found = json.loads(ci.cli("bisect", "shop", "ask/q1", "--good", good[:8], "--json").stdout)

    assert (found["commit"], found["subject"]) == (culprit, "Shorten the prompt")
    assert found["probability"] >= 0.95
    assert [row["purpose"] for row in ci.rows("attempts")] == ["probe"] * found["attempts"]
    assert all("SyntaxError" in one["problem"] for one in found["probes"] if not one["attempts"])
    assert snapshot(ci.root) == before
    report = ci.cli("report").stdout
    assert f"{culprit[:8]} broke ask/q1" in report and f"${found['attempts'] / 100:.4f}" in report
    assert "(attempt 0, a probe)" in ci.cli("show", "ask/q1").stdout


@pytest.mark.slow
def test_it_says_when_it_cannot_tell(project):
    good = shop(project)
    commit(project, {"shop.py": "BROKEN = [\n"})
    last = commit(project, {"shop.py": "BROKEN = ['q1']\n"})
    options = {"project": project.root, "quiet": True}

    found = evalyard.bisect("shop", "ask/q1", good=good, **options)
    assert (found.commit, found.reason, found.suspects[1:]) == (None, "skipped", (last,))

    found = evalyard.bisect("shop", "ask/q1", good=good, budget=0.01, **options)
    assert (found.commit, found.reason, found.attempts) == (None, "unsure", 1)

    with pytest.raises(UsageError, match="must come before the bad one"):
        evalyard.bisect("shop", "ask/q1", good="HEAD", bad=good, **options)
    with pytest.raises(UsageError, match="Several evals start with 'ask'"):
        evalyard.bisect("shop", "ask", good=good, **options)
