import sys
from subprocess import CompletedProcess

import pytest

from evalyard.cli import app
from evalyard.runtime import root, secrets
from tests.stats.conftest import nights  # noqa: F401


@pytest.fixture
def command(project, monkeypatch, capsys):
    """Like `project.cli`, in this process, where a command costs a tenth as much."""
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(root, "_root", None)
    monkeypatch.setattr(secrets, "_known", set())

    def call(*args, code=0):
        monkeypatch.setattr(sys, "argv", ["evalyard", *args])
        done = CompletedProcess(args, app._run(), *capsys.readouterr())
        assert done.returncode == code, done
        return done

    return call
