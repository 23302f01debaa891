import pytest

from evalyard.runtime import root


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Saves text or bytes in a project's root, and returns the name."""
    monkeypatch.setattr(root, "_root", tmp_path)

    def save(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save
