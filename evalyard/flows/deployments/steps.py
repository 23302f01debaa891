"""Steps for the `build` section of a `prefect.yaml`."""

from typing import Any

from evalyard._prefect.deploy import before_deploying
from evalyard.flows.deployments.names import name_for
from evalyard.flows.origin import project_tag
from evalyard.project.loading import open_project


def identify_project(project: str | None = None) -> dict[str, str]:
    """Tags the deployment with the project, and keeps it from replacing another project's.

    Args:
        project: The project's root, if it is not the working directory.

    Returns:
        The project's `id` and `root`, for the rest of the file.
    """
    with open_project(project) as loaded:
        identity = loaded.identity

    def adjust(deployment: dict[str, Any]) -> None:
        deployment["tags"] = [*(deployment.get("tags") or ()), project_tag(identity)]
        plain = deployment["name"]
        deployment["name"] = name_for(plain, loaded, deployment["flow_name"])
        if deployment["name"] != plain:
            print(f"{plain} is another project's name, so this one is {deployment['name']}.")

    before_deploying(adjust)
    return {"id": identity.id, "root": str(loaded.root)}
