"""An upload goes in pieces, as the sandbox's user or as root on that user's behalf."""

import hashlib
import random

import pytest


@pytest.mark.parametrize(
    ("kind", "target"), [("local", "to"), ("docker", "/opt/to")], indirect=["kind"]
)
async def test_files_larger_than_a_piece_arrive_whole(sandbox, project, monkeypatch, target):
    monkeypatch.setattr("evalyard.sandboxes.uploads.PIECE", 3000)
    randomly = random.Random(1)
    files = {f"{size}/a b": randomly.randbytes(size) for size in (0, 2999, 3000, 3001, 6000, 9500)}
    files["copy"] = files["9500/a b"]
    for name, content in files.items():
        (project.root / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (project.root / "tree" / name).write_bytes(content)
    for _ in range(2):  # The second replaces the first.
        await sandbox.upload_directory("tree", target)
    for name, content in files.items():
        summed = await sandbox.run_command("sha256sum", [f"{target}/{name}"])
        assert summed.stdout.startswith(hashlib.sha256(content).hexdigest()), name
