"""Evalyard as a user has it: installed from its wheel."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.support import REPOSITORY


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The `bin` folder, with `python`, `evalyard` and `prefect`, of a new environment.

    Its dependencies are the test environment's. Python does not read the `.pth` files of a folder
    that a `.pth` file names, so the checkout cannot be imported.
    """
    folder = tmp_path_factory.mktemp("wheel")
    (file,) = WheelBuilder(str(REPOSITORY)).build(directory=str(folder), versions=["standard"])
    root = folder / "venv"
    venv.create(root, symlinks=True)
    python = root / "bin" / "python"
    install = ["install", "--quiet", "--no-deps", "--no-index", file]
    subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": root}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    prefect = root / "bin" / "prefect"
    prefect.write_text(f"#!{python}\nfrom prefect.cli import app\napp()\n")
    prefect.chmod(0o755)
    return root / "bin"
