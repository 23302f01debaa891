"""The guides and the demo, as a newcomer meets them. What they quote is what is printed."""

import os
import re
import shutil
import subprocess

import pytest

from tests.repositories import commit, git
from tests.support import REPOSITORY, needs, path_without_bubblewrap
from tests.test_docs import BLOCK, FILE_NAME

pytestmark = needs("git")

IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "Test", "EMAIL": "test@example.com"}.items()
}


def assert_quoted(quote, output):
    """The quote's lines are lines of the output, in order. `...` stands for any text."""
    printed = (" ".join(line.split()) for line in output.splitlines())
    for line in quote.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        assert any(re.fullmatch(pattern, one) for one in printed), f"{line}\nis not in\n{output}"


@pytest.mark.parametrize(
    "guide", sorted((REPOSITORY / "docs/guides").glob("*.md")), ids=lambda guide: guide.stem
)
def test_a_guide_is_followed_from_a_wheel_in_an_empty_folder(guide, wheel, project):
    path = f"{wheel}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, **IDENTITY, "PATH": path, "GIT_CONFIG_GLOBAL": os.devnull}
    output = ""
    for block in BLOCK.finditer(guide.read_text()):
        text = block["text"]
        if block["language"] == "text":
            assert_quoted(text, output)
        elif block["language"] == "python":
            project.write({FILE_NAME.match(text)[1]: text})
        else:
            output = shell(text, project.root, env, code=int("# Exits with 1." in text))


@needs("make")
def test_the_demo_prints_the_verdict_of_the_readme_or_fails(wheel, project, tmp_path):
    """On a plain machine: no bubblewrap, no git identity, and a git that wants to sign."""
    clone = project.root
    shutil.copytree(REPOSITORY / "examples/quickstart", clone / "examples/quickstart")
    files = ("Makefile", ".gitignore", "examples/demo.py")
    commit(clone, "Clone", {name: (REPOSITORY / name).read_text() for name in files})
    (tmp_path / "gitconfig").write_text("[commit]\ngpgsign = true\n")
    env = {**os.environ, "PATH": path_without_bubblewrap(tmp_path)}
    env["GIT_CONFIG_GLOBAL"] = str(tmp_path / "gitconfig")
    make = f"{shutil.which('make')} --old-file=.venv/.product demo BIN={wheel}"

    output = shell(make, clone, env)
    blocks = BLOCK.finditer((REPOSITORY / "README.md").read_text())
    assert_quoted(next(block["text"] for block in blocks if block["language"] == "text"), output)
    assert git(clone, "status", "--porcelain") == ""

    (clone / "examples/quickstart/evals/orders/late_eval.py").unlink()
    assert "the regression was not caught" in shell(make, clone, env, code=2)


def shell(script, folder, env, code=0):
    both = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=env, text=True, **both)
    if "local_sandbox cannot isolate here" in done.stdout:
        pytest.skip(done.stdout)
    assert done.returncode == code, f"{script}\n{done.stdout}"
    return done.stdout
