"""The example workflow's own commands, run in a shell. GitHub's actions are not run."""

from ruamel.yaml import YAML

from tests.deployments.harness import DEPLOYMENTS, an_eval, an_experiment

CONFIG = """
    from evalyard import define_config
    from evalyard.reporters import Markdown

    config = define_config(reporters=[Markdown("evalyard-summary.md")])
"""


def test_a_failing_run_leaves_its_store_where_the_cache_looks_and_posts_its_summary(site, tmp_path):
    workflow = YAML(typ="safe").load(DEPLOYMENTS / "github-actions.yml")
    steps = {step.get("name"): step for step in workflow["jobs"]["evals"]["steps"]}
    site.write(
        {
            "evalyard_config.py": CONFIG,
            "experiments/baseline.py": an_experiment(),
            "evals/a_eval.py": an_eval("False"),
        }
    )
    page = tmp_path / "step-summary"

    site.run("bash", "-ec", steps["Run the evals"]["run"], code=1)
    posting = steps["Post the summary on the run's page"]["run"]
    site.run("bash", "-ec", posting, env={"GITHUB_STEP_SUMMARY": str(page)})

    assert "| a | failed |" in page.read_text()
    for name in ("Restore the store", "Save the store"):
        assert list((site.root / steps[name]["with"]["path"]).glob("results/attempts/*.parquet"))
