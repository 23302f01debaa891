"""The Docker engine that `.ci/docker-up` starts, and its image."""

import pytest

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
