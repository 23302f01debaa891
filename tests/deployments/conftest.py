import json
import subprocess

import pytest

from tests.deployments.harness import AGENT, Site
from tests.support import EVALYARD


@pytest.fixture(scope="session")
def own_server():
    printed = subprocess.check_output([EVALYARD, "server", "env", "--json"])
    return json.loads(printed)


@pytest.fixture
def site(tmp_path, wheel, own_server):
    """A project with an agent, on Evalyard's own server."""
    site = Site(tmp_path / "project", wheel, own_server).write({"agent.py": AGENT})
    with site.stack:
        yield site
