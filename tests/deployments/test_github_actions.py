"""The example workflow is linted, and its own commands run in a shell. Its actions are not run."""

import shutil
import subprocess

import pytest
from ruamel.yaml import YAML

from tests.against.kit import commit, git
from tests.deployments.harness import AGENT, DEPLOYMENTS, an_eval, an_experiment
from tests.support import REPOSITORY

WORKFLOW = DEPLOYMENTS / "github-actions.yml"
STEPS = {
    step.get("name"): step for step in YAML(typ="safe").load(WORKFLOW)["jobs"]["evals"]["steps"]
}
ACTIONLINT = shutil.which("actionlint") or shutil.which(
    REPOSITORY / ".tools/actionlint/bin/actionlint"
)
CONFIG = """
    from evalyard import define_config
    from evalyard.reporters import Markdown

    config = define_config(reporters=[Markdown("evalyard-summary.md")])
"""


@pytest.mark.skipif(not ACTIONLINT, reason="actionlint is not installed")
def test_it_passes_actionlint():
    done = subprocess.run([ACTIONLINT, WORKFLOW], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("event", "trusted", "flags"),
    [
        ("schedule", "false", "--confirm"),
        ("pull_request", "true", "--against HEAD^1"),
        ("pull_request", "false", "--against HEAD^1 --replay"),
    ],
)
def test_only_a_pull_request_without_secrets_replays(event, trusted, flags):
    script = f'GITHUB_EVENT_NAME={event} TRUSTED={trusted}; evalyard() {{ echo "$@"; }}\n'
    printed = subprocess.check_output(["bash", "-ec", script + STEPS["Run the evals"]["run"]])
    assert printed.decode() == f"run {flags}\n"


def test_a_bad_pull_request_leaves_its_store_for_the_cache_and_posts_its_verdict(site, tmp_path):
    git(site.root, "init", "-q", "-b", "main")
    files = {"experiments/baseline.py": an_experiment(), "evals/a_eval.py": an_eval()}
    commit(site, files | {"evalyard_config.py": CONFIG})
    git(site.root, "switch", "-qc", "change")
    commit(site, {"agent.py": AGENT.replace('"right"', '"wrong"')})
    git(site.root, "switch", "-q", "--detach", "main")
    git(site.root, "merge", "-q", "--no-ff", "-m", "Merge", "change")
    page = tmp_path / "step-summary"

    event = {"GITHUB_EVENT_NAME": "pull_request", "TRUSTED": "true"}
    site.run("bash", "-ec", STEPS["Run the evals"]["run"], code=1, env=event)
    posting = STEPS["Post the summary on the run's page"]["run"]
    site.run("bash", "-ec", posting, env={"GITHUB_STEP_SUMMARY": str(page)})

    assert page.read_text().startswith("## Evalyard failed: Worse than HEAD^1")
    for name in ("Restore the store", "Save the store"):
        assert list((site.root / STEPS[name]["with"]["path"]).glob("results/attempts/*.parquet"))
