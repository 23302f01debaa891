import subprocess

import pytest

from tests.support import REPOSITORY


@pytest.fixture(scope="session")
def harbor():
    """Runs Python code where the `harbor` package is installed, and gives what it prints."""
    python = REPOSITORY / ".tools" / "harbor" / "bin" / "python"
    if not python.exists():
        pytest.skip("the harbor package is not installed: run .ci/install-harbor")

    def run(code, *args):
        done = subprocess.run([python, "-I", "-c", code, *args], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
