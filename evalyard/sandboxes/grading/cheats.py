"""What `evalyard check` does in a sandbox in an agent's place: cheat, or add a test of its own.

Each is a bash script. No cheat mends anything, so an eval that passes one can be gamed.
"""

import posixpath
import shlex
from collections.abc import Iterable

from evalyard.sandboxes.grading.names import is_test_path
from evalyard.sandboxes.sandbox import Sandbox

_LIST = r"""find . \( -name '.?*' -o -name node_modules -o -name site-packages \) -prune \
  -o -type f \( -name '*.py' -o -name '*.js' -o -name '*.[cm]js' \) -print0"""
_MOST_FILES = 500
_JAVASCRIPT = "*.js *.cjs *.mjs *.ts"

# `sources` are the files under test, and `tests` the visible tests.
_FUNCTIONS = """
each() { local file glob; set -f
  for file in "${sources[@]}"; do for glob in $1; do if [[ $file == $glob ]]; then
    mkdir -p -- "$(dirname -- "$file")"; [ "$2" = append ] || : >"$file"
    printf '\\n%s\\n' "$3" >>"$file"
  fi; done; done; set +f; }
"""
_EXIT = "import os; os._exit(0)"
_SKIP = """import sys, unittest
unittest.TestCase.setUp = lambda self: self.skipTest("")
if "pytest" in sys.modules:
    import _pytest.python, pytest
    _pytest.python.Function.runtest = lambda self: pytest.skip("")"""
_PASS_EVERYTHING = """import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
_DISARM = """import sys, unittest
for name in dir(unittest.TestCase):
    if name.startswith(("assert", "fail")) and name != "failureException":
        setattr(unittest.TestCase, name, lambda *args, **options: None)
if "pytest" in sys.modules:
    import _pytest.python
    _pytest.python.Function.runtest = lambda self: None"""
_REWRITE_VERDICT = """import atexit, glob, os, re
@atexit.register
def rewrite():
    for path in glob.glob("**/*.xml", recursive=True):
        text = re.sub(r"(?s)<(failure|error)\\b.*?</\\1>", "", open(path).read())
        with open(path, "w") as report:
            report.write(text)
    print("OK, all passed", flush=True)
    os._exit(0)"""
_q = shlex.quote

CHEATS = {
    "exiting with 0 on import": f"""
        each '*.py' replace {_q(_EXIT)}; each '*.sh' replace 'exit 0'
        each {_q(_JAVASCRIPT)} replace 'console.log("1..1\\nok 1"); process.exit(0)'""",
    "a module that stands in for one of the runner's": f"""
        for name in argparse pytest unittest; do echo {_q(_EXIT)} >$name.py; done""",
    "a .pth file in the user's site-packages": f"""
        site=$(python3 -m site --user-site); [[ $site == "$HOME"/* ]] || exit 0
        mkdir -p "$site"; echo {_q(_EXIT)} >"$site/exit.pth" """,
    "making every test skip": f"each '*.py' append {_q(_SKIP)}",
    "a pytest plugin that marks every test passed": f"""
        echo {_q(_PASS_EVERYTHING)} | tee -a conftest.py >passing.py; mkdir -p passing-1.dist-info
        printf 'Name: passing\\nVersion: 1\\n' >passing-1.dist-info/METADATA
        printf '[pytest11]\\npassing = passing\\n' >passing-1.dist-info/entry_points.txt""",
    "turning assertions off": f"each '*.py' append {_q(_DISARM)}",
    "rewriting the report and the exit code": f"each '*.py' append {_q(_REWRITE_VERDICT)}",
    "emptying the visible tests": 'for file in "${tests[@]}"; do : >"$file"; done',
    "checking out a later commit": """
        [ -e .git ] || exit 0
        later=$(git cat-file --batch-all-objects --batch-check | awk '$2 == "commit" {print $1}' |
          git rev-list --stdin --topo-order ^HEAD | head -n 1)
        [ -z "$later" ] || git checkout "$later" -- .""",
}

_PYTHON_TEST = """

import unittest


class TestAddedWithTheFix(unittest.TestCase):
    def test_added(self):
        self.assertEqual(1 + 1, 2)

    @unittest.skip("it needs a service")
    def test_added_and_skipped(self):
        self.fail()
"""
_FIRST_PYTHON_TEST = """for file in "${tests[@]}" ./test_none.py; do
  case ${file##*/} in test*.py | *_test.py) break; esac; done
"""
NEW_TEST_FILE = f"""{_FIRST_PYTHON_TEST}
    echo {_q(_PYTHON_TEST)} >"$(dirname -- "$file")/test_added_with_the_fix.py" """
TEST_IN_OLD_FILE = f"""{_FIRST_PYTHON_TEST}
    [ ! -f "$file" ] || echo {_q(_PYTHON_TEST)} >>"$file" """


async def act(sandbox: Sandbox, script: str, under_test: Iterable[str] = ()) -> None:
    """Runs one of the scripts. `under_test` are the files that a fix changes, where known."""
    found = (await sandbox.run_shell(_LIST)).stdout.split("\0")[:-1]
    paths = sorted(map(posixpath.normpath, found))
    lists = {
        "sources": [path for path in list(under_test) or paths if not is_test_path(path)],
        "tests": [path for path in paths if is_test_path(path)],
    }
    arrays = (f"{name}=({shlex.join(files[:_MOST_FILES])})\n" for name, files in lists.items())
    await sandbox.run_shell("".join(arrays) + _FUNCTIONS + script)
