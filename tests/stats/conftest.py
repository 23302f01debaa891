import pytest

from tests.stats.nights import Nights


@pytest.fixture
def nights(project):
    """The store of the `project` fixture, which has an empty evals folder."""
    (project.root / "evals").mkdir()
    return Nights(project.root / ".evalyard")
