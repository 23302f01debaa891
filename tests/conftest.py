"""Fixtures that every test may use."""

import gc
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import certifi
import pytest
from hypothesis import settings

from evalyard.project import loading

# Import a session's fixture only here: each module that imports it gets an instance of its own.
from tests.docker_engine import docker_api, docker_image, docker_plugins  # noqa: F401
from tests.s3 import s3, s3_server  # noqa: F401
from tests.small_model import small_model  # noqa: F401
from tests.support import EVALYARD, Project
from tests.wheel import wheel  # noqa: F401

_UNLIKE_A_USER = ("CI", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Gives the session and its workers one home, and so one Prefect server, of their own."""
    # A background job or `nohup` starts with these ignored, and commands would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    if hasattr(config, "workerinput"):
        return
    for name in list(os.environ):
        if name.startswith(("PREFECT_", "OPENAI_", "ANTHROPIC_")) or name in _UNLIKE_A_USER:
            del os.environ[name]
    home = os.environ.get("EVALYARD_TEST_HOME")
    if home is None:
        home = tempfile.mkdtemp(prefix="evalyard-test-")
        os.chmod(home, 0o755)
        config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
        config.add_cleanup(lambda: _stop_server(Path(home)))
    os.environ.update(EVALYARD_HOME=home, PREFECT_HOME=f"{home}/profile", DO_NOT_TRACK="1")
    _trust_one_authority(Path(home))


def _trust_one_authority(home):
    """No test leaves loopback, and loading them all is a tenth of a short run's CPU time."""
    end = "-----END CERTIFICATE-----\n"
    file = home / "authority.pem"
    file.write_text(certifi.contents().partition(end)[0] + end)
    os.environ.update(SSL_CERT_FILE=str(file), PREFECT_API_SSL_CERT_FILE=str(file))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The tests import many large libraries, which the collector would scan again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def _stop_server(home):
    if (home / "server").exists():
        subprocess.run([EVALYARD, "server", "stop"], capture_output=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where every tool has been installed, a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("EVALYARD_TEST_NO_SKIPS"):
        reason = str(report.longrepr)
        if "EVALYARD_TEST_DATA" not in reason and "EVALYARD_TEST_MODEL_URL" not in reason:
            report.outcome, report.longrepr = "failed", f"skipped for want of a tool: {reason}"
    return report


@pytest.fixture(autouse=True)
def no_project_is_loaded(monkeypatch):
    """A command that runs in the test's own process leaves its project loaded."""
    monkeypatch.setattr(loading, "_loaded", None)


@pytest.fixture
def project(tmp_path):
    """An empty project folder, in which the real command can be run."""
    return Project(tmp_path / "project")


@pytest.fixture
def quick_retries(monkeypatch):
    """The gateway of this process retries a failed call with next to no wait."""
    monkeypatch.setattr("evalyard.gateway.live.RETRY_WAITS", (0.001,) * 6)


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets with known answers."""
    folder = os.environ.get("EVALYARD_TEST_DATA")
    if not folder:
        pytest.skip("EVALYARD_TEST_DATA does not name the folder of public data")
    return Path(folder)
