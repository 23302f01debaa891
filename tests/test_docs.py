"""Every code block of the manual runs, and every public name is in it."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
REFERENCE = [page for page in PAGES if page.parent.name != "guides"]
"""The guides start from an empty folder, and tests/test_guides.py runs them."""
BLOCK = re.compile(
    r"^(?:<!-- tested in (?P<test>\S+) -->\n+)?"
    r"(?P<fence>`{3,})(?P<language>\w*)(?: title=\"(?P<title>[^\"]+)\")?\n"
    r"(?P<text>.*?)^(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)
FILE_NAME = re.compile(r"# ([\w./-]*\.\w+)\n")


def blocks_to_run(page):
    found = BLOCK.finditer(page.read_text())
    return [block for block in found if block["language"] != "text" and not block["test"]]


def links_of(page):
    return re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text()))


def execute(project, *argv):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        argv, cwd=project.root, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    if "local_sandbox cannot isolate here" in done.stderr:
        pytest.skip(done.stderr)
    assert done.returncode == 0, f"{argv[-1]}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", [*filter(blocks_to_run, REFERENCE)], ids=lambda page: page.stem)
def test_the_blocks_of_a_page_run_in_a_new_project(page, project):
    project.cli("init")
    for block in blocks_to_run(page):
        language, text = block["language"], block["text"]
        named = language != "sh" and FILE_NAME.match(text)
        if path := block["title"] or (named and named[1]):
            project.write({path: text})
        elif language == "python":
            execute(project, sys.executable, "-c", text)
        elif language == "sql":
            project.cli("sql", text)
        else:
            assert language == "sh", f"nothing runs this block:\n{block[0]}"
            execute(project, "bash", "-ec", text)
    project.cli("list")


@pytest.mark.parametrize(
    "page",
    [*PAGES, *map(REPOSITORY.joinpath, ["CHANGELOG.md", "CONTRIBUTING.md"])],
    ids=lambda page: page.stem,
)
def test_what_a_page_points_to_exists(page):
    text = page.read_text()
    tests = [REPOSITORY / name for name in re.findall(r"<!-- tested in (\S+\.py) -->", text)]
    links = [page.parent / link for link in links_of(page)]
    assert [it for it in tests + links if not it.exists()] == []


def public_names():
    package = REPOSITORY / "evalyard"
    for source in [*package.rglob("__init__.pyi"), package / "expect.py"]:
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from (alias.asname or alias.name for alias in node.names)


def test_every_public_name_is_in_the_manual():
    words = set(re.findall(r"\w+", "".join(page.read_text() for page in PAGES)))
    assert sorted(set(public_names()) - words) == []


def test_the_site_lists_every_page_and_no_link_leaves_it():
    """The site and the wheel hold docs/ alone, so a link to the rest of the repository breaks."""
    docs = REPOSITORY / "docs"
    pages = list(docs.rglob("*.md"))
    listed = re.findall(r'"([\w/-]+\.md)"', (REPOSITORY / "zensical.toml").read_text())
    assert sorted(docs / name for name in listed) == sorted(pages)
    targets = [(page.parent / link).resolve() for page in pages for link in links_of(page)]
    assert [target for target in targets if not target.is_relative_to(docs)] == []
