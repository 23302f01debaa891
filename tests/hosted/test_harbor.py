"""A Harbor task with a prebuilt image, where the experiment's sandbox is a provider's."""

from tests.harbor.tasks import task
from tests.harbor.test_on_docker import AGENT, EVALS

PREBUILT = """
artifacts = ["/app"]
[environment]
docker_image = "custom"
workdir = "/app"
[verifier]
environment_mode = "separate"
"""


def test_it_runs_and_is_verified_at_each_provider(project, providers):
    project.write(task("a", PREBUILT, files={"instruction.md": "[ $UID = 0 ] && touch done"}))
    project.write({"evals/h_eval.py": EVALS, "agents.py": AGENT})
    for name, provider in providers.items():
        project.write({f"experiments/{name}.py": provider.experiment("obedient")})
    project.cli("run")
    assert [row["outcome"] for row in project.rows("attempts", "outcome")] == ["passed"] * 3
    for provider in providers.values():
        assert [rented.image for rented in provider.cloud.history] == ["custom"] * 4
        assert not provider.cloud.running
