"""Runs know their branch, and history, "previous" and git refs follow it."""

import os
import subprocess

import pytest

from evalyard.model.errors import UsageError
from evalyard.runtime import git
from evalyard.runtime.git import checkout_of

IDS = [f"e{number}" for number in range(72)]


def failing(count):
    return dict.fromkeys(IDS, "P") | dict.fromkeys(IDS[:count], "F")


def shell(folder, script):
    who = {f"GIT_{a}_{b}": "t@t" for a in ("AUTHOR", "COMMITTER") for b in ("NAME", "EMAIL")}
    env = os.environ | who | {"GIT_CONFIG_GLOBAL": os.devnull}
    subprocess.run(["bash", "-ec", script], cwd=folder, env=env, check=True, capture_output=True)


@pytest.fixture
def repository(project, monkeypatch):
    of_ci = ("GITHUB_EVENT_PATH", "CI_DEFAULT_BRANCH")
    for name in (*git._BRANCH_VARIABLES, *git._TARGET_VARIABLES, *of_ci):
        monkeypatch.delenv(name, raising=False)
    shell(project.root, "git init -b main; echo 1 > agent; git add agent; git commit -m first")
    return project.root


def test_a_pull_request_is_held_against_main_and_never_against_another(repository, nights):
    def push(script, evals, **options):
        shell(repository, f"{script}; git commit --allow-empty -m {nights.count}")
        nights.add(evals, **checkout_of(repository)._asdict(), **options)
        return "\n".join(nights.latest().sentences)

    push("true", failing(11))
    push("git tag v1; git checkout -b broken", failing(23))
    second = push("true", failing(23), reruns=dict.fromkeys(IDS, "F"))
    assert "Since the run on main: Worse, by more than chance explains: 84.7% to 68.1%" in second
    assert len(nights.summary().regressed) == 12
    push("git checkout main", failing(0))
    other = push("git checkout -b other v1", failing(11))
    assert "No clear change overall: 84.7% to 84.7%" in other
    named = {ref: nights.compare(ref).a.run_id for ref in ("previous", "main", "v1", "broken~1")}
    assert named == {"previous": "r001", "main": "r004", "v1": "r001", "broken~1": "r002"}
    with pytest.raises(UsageError, match="no run at v1~1"):
        nights.compare("v1~1")
    assert "Since the previous run: No clear change overall: 100.0%" in push(
        "git checkout main", failing(0)
    )
    push("git checkout other", failing(12), reruns=dict.fromkeys(IDS, "P"))
    assert nights.summary().regressed == ()


def test_a_ref_names_the_run_of_its_commit_before_one_with_uncommitted_changes(repository, nights):
    nights.add(failing(0), **checkout_of(repository)._asdict())
    (repository / "agent").write_text("2")
    nights.add(failing(20), **checkout_of(repository)._asdict())
    assert nights.compare("main").verdict == nights.compare("HEAD").verdict == "worse"


def test_runs_from_before_branches_were_recorded_count_as_mains(nights):
    nights.add(failing(0))
    for _ in range(2):
        nights.add(failing(20), git_branch="broken", git_base="main")
    assert nights.latest().change.a.run_id == "r001"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"GITHUB_HEAD_REF": "fix/a", "GITHUB_BASE_REF": "v2"}, ("fix/a", "v2")),
        ({"GITHUB_HEAD_REF": "", "GITHUB_REF_NAME": "main"}, ("main", "main")),
        ({"GITHUB_HEAD_REF": "main", "GITHUB_BASE_REF": "main"}, ("fork/main", "main")),
        ({"CI_COMMIT_REF_NAME": "fix", "CI_DEFAULT_BRANCH": "live"}, ("fix", "live")),
        ({"BUILD_SOURCEBRANCH": "refs/heads/master"}, ("master", "master")),
        ({"EVALYARD_BRANCH": "a", "EVALYARD_BASE_BRANCH": "b"}, ("a", "b")),
    ],
)
def test_a_detached_shallow_checkout_asks_ci(
    repository, tmp_path, monkeypatch, variables, expected
):
    fetch = f"git fetch --depth 1 file://{repository} HEAD; git checkout --detach FETCH_HEAD"
    shell(tmp_path, f"git init ci; cd ci; {fetch}")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found = checkout_of(tmp_path / "ci")
    assert (found.git_branch, found.git_base) == expected
    assert found.git_commit == git.commit_of(repository, "main")


@pytest.mark.slow
def test_from_the_command_line(repository, project):
    """Scores, rows, bounds, branches and acceptances, through a real run."""
    project.write(
        {
            "experiments/baseline.py": """
                import os
                from evalyard import define_experiment
                from evalyard.testing import scripted_agent

                experiment = define_experiment(
                    agent=scripted_agent([os.environ["REPLY"]]), at_most={"ms": 700}
                )
            """,
            "evals/late_eval.py": """
                from evalyard import define_eval
                from evalyard.expect import excludes, includes, similarity

                @define_eval(rows=[{"lang": lang} for lang in ["de", "en"] * 6])
                async def test(t, row):
                    await t.send("Where is it?")
                    t.check(t.reply, includes("sorry"))
                    t.check(t.reply, excludes("refund"))
                    t.check(t.reply, similarity("Late.")).named("recall")
                    t.metric("ms", 653, better="lower")
            """,
        }
    )
    first = project.cli("run", code=1, env={"REPLY": "Late."}).stdout
    assert "Bound met: ms is 653" in first and "recall 1.000" in first
    project.cli("accept", "late")
    shell(repository, "git checkout -b change")
    file = repository / "evals/late_eval.py"
    file.write_text("# A comment.\n" + file.read_text().replace('"', "'"))
    same = project.cli("run", "--confirm", env={"REPLY": "Late."}).stdout
    assert "0 passed, 12 known failures" in same
    broken = project.cli(
        "run", "baseline", "late/0000", "--confirm", code=1, env={"REPLY": "refund"}
    )
    assert "not accepted: t.check(t.reply, excludes('refund'))" in broken.stdout
    compared = project.cli("compare", "main", "latest", "--by", "lang").stdout
    assert " on main\n" in compared and " on change\n" in compared and "\n  de  " in compared
    shell(repository, "git checkout -b unrelated main")
    project.cli("accept", "late/0000")
    assert "refund" not in (repository / "evalyard_accepted.yaml").read_text()
