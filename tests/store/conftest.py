import pytest

from evalyard.results.store.writer import Store
from evalyard.runtime import secrets


@pytest.fixture
def store(project):
    """The store of the `project` fixture."""
    (project.root / "evals").mkdir()
    return Store(str(project.root / ".evalyard"))


@pytest.fixture(params=["folder", "s3"])
def any_store(request, store):
    return store if request.param == "folder" else Store(request.getfixturevalue("s3"))


@pytest.fixture
def secret(monkeypatch):
    """A credential that JSON has to escape."""
    monkeypatch.setattr(secrets, "_known", set())
    secrets.remember(value := 'sk-"hunter2"/é\\0123456789')
    return value
