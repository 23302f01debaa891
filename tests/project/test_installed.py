"""A new user's first minutes, outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import REPOSITORY, needs


def first_run(folder, bin, project):
    """With nothing on PATH but the tools of a plain machine, and so with no bubblewrap."""
    tools = folder / "tools"
    tools.mkdir()
    for program in os.scandir("/usr/bin"):
        if program.name != "bwrap":
            (tools / program.name).symlink_to(program.path)
    env = {**os.environ, "PATH": str(tools)}
    for command in ("init", "run"):
        done = subprocess.run(
            [bin / "evalyard", command], cwd=project.root, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
    return [row["outcome"] for row in project.rows("attempts")]


def test_from_a_wheel(wheel, project, tmp_path):
    assert first_run(tmp_path, wheel, project) == ["passed", "passed"]


@needs("git")
@pytest.mark.skipif(not (REPOSITORY / ".git").exists(), reason="this is not a git checkout")
def test_from_a_git_url(wheel, project, tmp_path):
    venv = shutil.copytree(wheel.parent, tmp_path / "venv", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    subprocess.run([*pip, *offline, "--force-reinstall", f"git+file://{REPOSITORY}"], check=True)
    assert str(venv) in (venv / "bin" / "evalyard").read_text()
    assert first_run(tmp_path, venv / "bin", project) == ["passed", "passed"]


def test_init_overwrites_nothing(project):
    project.write({"evalyard_config.py": "# mine"})
    assert "kept     evalyard_config.py" in project.cli("init").stdout
    assert (project.root / "evalyard_config.py").read_text() == "# mine"


def test_the_quickstart_passes(project):
    project.copy_example("quickstart").cli("run")
    assert {row["outcome"] for row in project.rows("attempts")} == {"passed"}
    assert project.rows("diffs")
