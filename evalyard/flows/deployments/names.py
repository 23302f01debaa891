"""Names for deployments, on a server where other projects may have taken the plain ones."""

from pathlib import Path

from prefect import get_client
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound

from evalyard.flows.origin import project_in
from evalyard.flows.orphans import FLOW_NAME
from evalyard.project.plan import Project
from evalyard.runtime.repositories import address_of, repository_of, top_of


def qualified(name: str, project: Project) -> str:
    return f"{name}-{project.identity.id}"


def name_for(name: str, project: Project, flow: str = FLOW_NAME) -> str:
    """The plain name, unless it is another project's or once was."""
    if find(qualified(name, project), flow):
        return qualified(name, project)
    holder = find(name, flow)
    return name if holder is None or _belongs_to(holder, project) else qualified(name, project)


def find(name: str, flow: str = FLOW_NAME) -> DeploymentResponse | None:
    with get_client(sync_client=True) as client:
        try:
            return client.read_deployment_by_name(f"{flow}/{name}")
        except ObjectNotFound:
            return None


def _belongs_to(deployment: DeploymentResponse, project: Project) -> bool:
    """By its tag or its folder or, if it has no tag, by the repository that it clones."""
    steps = [inputs or {} for step in deployment.pull_steps or () for inputs in step.values()]
    folders = {deployment.parameters.get("project"), *(step.get("directory") for step in steps)}
    if project.root in (Path(folder) for folder in folders if folder):
        return True  # Also after a new name or remote has changed its id.
    if tagged := project_in(deployment.tags):
        return tagged == project.identity.id
    cloned = {address_of(step["repository"]) for step in steps if step.get("repository")} - {None}
    top = top_of(project.root)
    return top is not None and repository_of(top) in cloned
