import json
from urllib.parse import urlsplit

import pytest

from tests.coding.network import only_loopback
from tests.coding.programs import KEY, roomy_config


@pytest.fixture(autouse=True)
def dummy_key(monkeypatch):
    monkeypatch.setenv("DUMMY_KEY", KEY)


@pytest.fixture
def offline():
    """The real programs are never given a way off this machine."""
    with only_loopback():
        yield


@pytest.fixture
def offline_project(project):
    """A project whose runs can reach the tests' Prefect server, and nothing else outside."""
    project.write({"evalyard_config.py": roomy_config()})
    project.env |= json.loads(project.cli("server", "env", "--json").stdout)
    with only_loopback(keeping=urlsplit(project.env["PREFECT_API_URL"]).port):
        yield project
