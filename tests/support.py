"""A user's project on disk, driven through the real command."""

import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import duckdb
import pytest

REPOSITORY = Path(__file__).parent.parent
EVALYARD = str(Path(sys.executable).with_name("evalyard"))


def needs(program):
    """Marks a test that is skipped, visibly, where this program is not on PATH."""
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def path_without_bubblewrap(folder):
    """A PATH, made in this folder, with the tools of a plain machine."""
    tools = folder / "tools"
    tools.mkdir()
    for program in os.scandir("/usr/bin"):
        if program.name != "bwrap":
            (tools / program.name).symlink_to(program.path)
    return str(tools)


def wait_for(condition, seconds=90):
    """Polls until the condition gives a true value, and returns it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


class Project:
    def __init__(self, root):
        self.root = root
        self.env = {}
        root.mkdir(parents=True, exist_ok=True)

    def write(self, files):
        """Writes a mapping of relative path to text, which may be indented."""
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip("\n"))
        return self

    def copy_example(self, name):
        ignore = shutil.ignore_patterns(".evalyard", "__pycache__")
        shutil.copytree(
            REPOSITORY / "examples" / name, self.root, ignore=ignore, dirs_exist_ok=True
        )
        return self

    def start(self, *args, env=None, **options):
        """Starts `evalyard *args` in the project and returns the process."""
        return subprocess.Popen(
            [EVALYARD, *map(str, args)],
            cwd=self.root,
            env={**os.environ, **self.env, **(env or {})},
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        )

    def cli(self, *args, code=0, env=None):
        """Runs `evalyard *args` to its end and checks the exit code, unless `code` is `None`."""
        with self.start(*args, env=env) as process:
            try:
                stdout, stderr = process.communicate(timeout=280)
            finally:
                process.kill()
        assert code in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def rows(self, table, columns="*", rest=""):
        """Reads a table's Parquet files with plain DuckDB, as dicts."""
        files = str(self.root / ".evalyard" / "results" / table / "*.parquet")
        with duckdb.connect() as connection:
            found = connection.sql(f"select {columns} from read_parquet(?) {rest}", params=[files])
            return found.to_arrow_table().to_pylist()
