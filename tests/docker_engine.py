"""The Docker engine that `.ci/docker-up` starts, and its image."""

import os

import pytest

from evalyard.runtime.digest import digest
from evalyard.sandboxes.backends.docker_plugins import find_plugin
from tests.support import REPOSITORY

IMAGE = "evalyard-test:latest"


@pytest.fixture(scope="session")
def docker_api():
    """The engine's low-level client. Skips where there is no engine with the test image."""
    import docker

    try:
        api = docker.from_env().api
        api.inspect_image(IMAGE)
    except (docker.errors.DockerException, OSError):
        pytest.skip(f"no Docker engine with {IMAGE}: export DOCKER_HOST=$(.ci/docker-up)")
    with api:
        yield api


@pytest.fixture(scope="session")
def docker_image(docker_api):
    """The name of an image with bash, git, Python and Node."""
    return IMAGE


@pytest.fixture
def docker_plugins(docker_image, monkeypatch):
    """Puts Docker Compose and Buildx on PATH."""
    folder = REPOSITORY / ".tools" / "docker" / "bin"
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{folder}")
    if not (find_plugin("compose") and find_plugin("buildx")):
        pytest.skip("Docker Compose or Buildx is not installed: run .ci/install-compose")


def left_by(api, root):
    """The containers, networks and volumes of the project in this folder."""
    filters = {"label": f"evalyard.project={digest(str(root))}"}
    volumes = api.volumes(filters=filters)["Volumes"] or []
    return [*api.containers(all=True, filters=filters), *api.networks(filters=filters), *volumes]
