import pytest

from tests.stats.nights import Nights


@pytest.fixture
def nights(project, monkeypatch):
    """The store of the `project` fixture, which has an empty evals folder."""
    (project.root / "evals").mkdir()
    monkeypatch.setattr("evalyard.runtime.root._root", project.root)
    return Nights(project.root / ".evalyard")
