import pytest

from tests.adapters.conftest import serve

__all__ = ["serve"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home of its own, where no price is remembered yet."""
    monkeypatch.setenv("EVALYARD_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
