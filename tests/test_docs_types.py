"""pyright accepts every Python block of the manual."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import REPOSITORY
from tests.test_docs import BLOCK, FILE_NAME, PAGES

STARTER = REPOSITORY / "evalyard/cli/starter"
MADE_BY_THE_EXAMPLES = ("calc", "cart")
"""Modules that an example's agent or shell commands write."""


def write_blocks(page, root):
    """Lays a page's blocks out as a project, with a suffix for each later version of a file."""
    shutil.copytree(STARTER / "experiments", root / "experiments")
    for module in MADE_BY_THE_EXAMPLES:
        stub = "from typing import Any\n\ndef __getattr__(name: str) -> Any: ...\n"
        (root / f"{module}.py").write_text(stub)
    written = set()
    for number, block in enumerate(BLOCK.finditer(page.read_text())):
        if block["language"] != "python":
            continue
        named = FILE_NAME.match(block["text"])
        file = root / (block["title"] or (named[1] if named else "block.py"))
        if file in written:
            file = file.with_stem(f"{file.stem}_{number}")
        written.add(file)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(block["text"])


def test_pyright_accepts_every_python_block(tmp_path):
    package = find_spec("pyright")
    if not package or not shutil.which("node"):
        pytest.skip("needs pyright, from the extra `lint`, and Node")
    roots = {page: str(page.relative_to(REPOSITORY).with_suffix("")) for page in PAGES}
    for page, root in roots.items():
        write_blocks(page, tmp_path / root)
    # One environment for all pages, since pyright reads the libraries again for each.
    config = {"extraPaths": [str(REPOSITORY)], "pythonVersion": "3.11"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(config))

    # The package's own command would ask the internet for a newer version.
    pyright = Path(package.origin).parent / "dist/index.js"
    argv = ["node", pyright, "--project", tmp_path, "--pythonpath", sys.executable, "--outputjson"]
    report = json.loads(subprocess.run(argv, capture_output=True, text=True).stdout)

    assert report["summary"]["filesAnalyzed"] > len(PAGES)
    problems = [f"{it['file']}: {it['message']}" for it in report["generalDiagnostics"]]
    assert not problems, "\n".join(problems)
