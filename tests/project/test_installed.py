"""A new user's first minutes, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from evalyard.cli import docs, init
from evalyard.cli.app import COMMANDS
from evalyard.model.errors import UsageError
from tests.support import REPOSITORY, needs, path_without_bubblewrap


def first_run(folder, bin, project):
    """With nothing on PATH but the tools of a plain machine, and so with no bubblewrap."""
    env = {**os.environ, "PATH": path_without_bubblewrap(folder)}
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
@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("old", "gap"),
    [
        (b"", b""),
        (b"# Ours\n", b"\n"),
        (b"No line end", b"\n\n"),
        (b"\xef\xbb\xbf# Ours\r\n", b"\r\n"),
        ("# Café\n".encode("cp1252"), b"\n"),
    ],
)
def test_init_adds_its_section_to_agents_md_once(old, gap, tmp_path):
    file = tmp_path / "AGENTS.md"
    file.write_bytes(old)
    init.command(project=tmp_path)
    new = file.read_bytes()
    assert new.startswith(old + gap + b"<!-- evalyard -->")
    assert new.count(b"\r\n") == (new.count(b"\n") if b"\r" in old else 0)
    file.write_bytes(edited := new.replace(b"## Evals", b"## Our evals") + b"More.")
    init.command(project=tmp_path)
    assert file.read_bytes() == edited


def test_init_does_not_mix_encodings_in_agents_md(tmp_path):
    file = tmp_path / "AGENTS.md"
    file.write_text("# Ours", encoding="utf-16")
    with pytest.raises(UsageError, match=r"AGENTS\.md is not UTF-8"):
        init.command(project=tmp_path)
    assert file.read_text(encoding="utf-16") == "# Ours"


def test_agents_md_leads_to_the_manual_in_a_wheel_and_in_a_clone(wheel, tmp_path, capsys):
    init.command(project=tmp_path)
    section = (tmp_path / "AGENTS.md").read_text()
    assert set(re.findall(r"`evalyard (\w+)", section)) <= set(COMMANDS)
    (name,) = re.findall(r"`evalyard docs (\w+)`", section)
    pages = sorted((REPOSITORY / "docs").rglob("*.md"))
    (page,) = (one for one in pages if one.stem == name)
    capsys.readouterr()
    docs.command(f"../evals/{name}.md#numbers")
    assert capsys.readouterr().out == page.read_text()
    with pytest.raises(UsageError, match="Did you mean 'assertions'"):
        docs.command("assertion")

    listing = subprocess.check_output([wheel / "evalyard", "docs"], cwd=tmp_path, text=True)
    *lines, _, last = listing.splitlines()
    assert [line.split()[0] for line in lines] == [one.stem for one in pages]
    assert str(wheel.parent) in last


def test_the_quickstart_passes(project):
    project.copy_example("quickstart").cli("run")
    assert {row["outcome"] for row in project.rows("attempts")} == {"passed"}
    assert project.rows("diffs")
