import subprocess
import threading

import pytest

from tests.running.kit import Prefect, Service
from tests.support import EVALYARD


@pytest.fixture
def service():
    with Service() as server:
        server.block_on_close = False
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def prefect():
    return Prefect()


@pytest.fixture
def own_home(tmp_path):
    """The variables of a machine on which no server has run yet."""
    env = {"EVALYARD_HOME": str(tmp_path / "home")}
    yield env
    subprocess.run([EVALYARD, "server", "stop"], env=env, capture_output=True)
