import os
import shutil

import pytest

from evalyard.runtime.root import set_project_root
from evalyard.sandboxes import docker_sandbox, local_sandbox
from evalyard.sandboxes.lifecycle.supply import Supply


@pytest.fixture(autouse=True)
def root(project):
    """A project of the test's own, so that no sweep meets another test's sandboxes."""
    set_project_root(project.root)
    yield project.root
    set_project_root(None)


@pytest.fixture(params=["local", "plain", "docker"])
def kind(request):
    if request.param == "local" and not shutil.which("bwrap"):
        pytest.skip("bwrap is not installed")
    if request.param == "docker":
        request.getfixturevalue("docker_image")
    return request.param


@pytest.fixture
def backend_source(kind):
    """The backend as an evalyard_config.py spells it."""
    return {
        "local": "local_sandbox()",
        "plain": "local_sandbox(isolated=False)",
        "docker": "docker_sandbox('evalyard-test:latest', network=False)",
    }[kind]


@pytest.fixture
def backend(backend_source):
    return eval(backend_source, {"local_sandbox": local_sandbox, "docker_sandbox": docker_sandbox})


@pytest.fixture
async def sandbox(backend):
    async with Supply(backend, run_id="test", store=os.devnull, lifetime=300) as supply:
        yield await supply.take()
