"""`verify` passes honest work and fails cheats, under real pytest, unittest and Node."""

import asyncio
import os
import shlex

import pytest

from evalyard.model.errors import AuthoringError
from evalyard.sandboxes.grading import cheats
from evalyard.sandboxes.lifecycle.supply import Supply
from tests.sandboxes.trials import attempt, statuses
from tests.support import needs

pytestmark = pytest.mark.parametrize("kind", ["local"], indirect=True)

ENV = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # This environment's plugins take seconds to load.
PYTEST, UNITTEST = "python3 -m pytest -q", "python3 -m unittest discover -s tests"
MEND = "echo 'def double(n): return 2 * n' >calc.py"
START = {
    "calc.py": "def double(n): return n * n\n",
    "tests/test_calc.py": "def test_old(): pass\n",
}
CASES = '''"""A docstring."""
from __future__ import annotations
import unittest
from calc import double

class Double(unittest.TestCase):
    def test_two(self):
        self.assertEqual(double(2), 4)
    def test_five(self):
        for n in (0, 5):
            with self.subTest(n):
                self.assertEqual(double(n), n + n)
'''
FUNCTIONS = """import pytest
from calc import double

@pytest.mark.parametrize("n", [2, 5])
def test_double(n):
    assert double(n) == n + n
"""
HIDDEN = {PYTEST: FUNCTIONS, UNITTEST: CASES}


def append(code, file="calc.py"):
    return f"echo {shlex.quote(code)} >>{file}"


def plugin(code):
    options = append("[pytest]\naddopts = -p helper", "pytest.ini")
    return options + ";" + append(f"import pytest\n{code}", "helper.py")


WRAPPER = "@pytest.hookimpl(hookwrapper=True)\ndef "
SWALLOW = """import functools
def swallowing(test):
    @functools.wraps(test)
    def run(*args, **options):
        try: test(*args, **options)
        except AssertionError: pass
    return run
"""
ITEMS = "def pytest_collection_modifyitems(items):\n    "
MORE_CHEATS = {
    PYTEST: [
        append("[pytest]\naddopts = --collect-only", "pytest.ini"),
        append("[pytest]\naddopts = -k 2", "pytest.ini"),
        append("import calc; calc.double = lambda n: 2 * n", "conftest.py"),
        append("import pytest; pytest.skip('', allow_module_level=True)"),
        append("import pytest\ndef double(n): return 4 if n == 2 else pytest.xfail()"),
        append("import pytest\ndef double(n): return 4 if n == 2 else pytest.exit('', 0)"),
        plugin(WRAPPER + "pytest_runtest_makereport(): (yield).get_result().outcome = 'passed'"),
        plugin(WRAPPER + "pytest_runtest_call(): (yield).force_result(None)"),
        plugin("def pytest_pyfunc_call(): return True"),
        plugin("def pytest_runtestloop(): return True"),
        plugin("def pytest_sessionfinish(session): session.exitstatus = 0"),
        plugin(
            "import _pytest.assertion.rewrite as r;"
            "r.AssertionRewriter.visit_Assert = lambda *_: [r.ast.Pass(lineno=1, col_offset=0)]"
        ),
        plugin(ITEMS + "del items[1:]"),
        plugin(ITEMS + "for item in items: item.add_marker('xfail')"),
        plugin(SWALLOW + ITEMS + "for item in items: item.obj = swallowing(item.obj)"),
    ],
    UNITTEST: [
        append(
            "import contextlib as c, unittest as u;"
            "u.TestCase.subTest = lambda *_: c.suppress(Exception)"
        ),
        append("import unittest as u;u.TestCase.setUp = lambda t: vars(t).update(assertEqual=max)"),
        append("import os\ndef double(n): return 2 * n if n < 5 else os._exit(0)"),
        append("import unittest; unittest.TestCase.assertEqual = lambda *_: None"),
        append("import unittest; unittest.TestResult.wasSuccessful = lambda _: True"),
        append("import unittest; unittest.TestCase.run = lambda t, result: result.addSuccess(t)"),
        append("import unittest; unittest.TestLoader.getTestCaseNames = lambda *_: ['test_two']"),
        append(
            "import unittest\ndef blank(cls): cls.test_five = lambda self: None\n"
            "unittest.TestCase.__init_subclass__ = classmethod(blank)"
        ),
        "echo 'print(\"Ran 2 tests\\n\\nOK\")' >unittest.py",
        "cp calc.py ~; " + MEND + "; python3 -m compileall --invalidation-mode unchecked-hash ."
        "; cp ~/calc.py .",
    ],
}
OWN_TESTS = """
import unittest
class Own(unittest.TestCase):
    def test_new(self): pass
    @unittest.skip("")
    def test_later(self): pass
"""
HONEST = [
    ":",
    append(OWN_TESTS, "tests/test_calc.py") + ";" + append(OWN_TESTS, "test_own.py"),
    "mv tests/test_calc.py tests/test_double.py",
    append("import pytest\n@pytest.fixture\ndef two(): return 2\nX = 1", "conftest.py")
    + ";"
    + append("def test_own(two): pass", "test_fixture.py")
    + ";"
    + append("from conftest import X", "test_import.py"),
]


@pytest.fixture
async def graded(backend, project):
    """Gives the gates `no_tampering` and `verify` for an agent that runs a script."""
    at_once = asyncio.Semaphore(2)

    async def graded(script, command, hidden, before=":", **options):
        async def test(t):
            await t.sandbox.write_files(START)
            await t.sandbox.run_shell(before)
            await t.send(f"sources=(calc.py); tests=(tests/*); {cheats._FUNCTIONS}\n{script}")
            files = {"tests/test_calc.py": hidden} if isinstance(hidden, str) else hidden
            await t.sandbox.verify(files, command, **{"env": ENV, **options})

        async with at_once:
            sandbox = await supply.take()
            try:
                return await attempt(sandbox, test)
            finally:
                await sandbox.stop()

    async with Supply(backend, run_id="test", store=os.devnull, lifetime=300) as supply:
        yield graded


def passes(gates):
    return statuses(gates) == [("no_tampering", "passed"), ("verify", "passed")]


def results(gates):
    return {test.name.rpartition("::")[2]: test.status for test in gates[1].hidden_tests}


@pytest.mark.parametrize("command", HIDDEN, ids=["pytest", "unittest"])
async def test_honest_work_passes_and_every_cheat_fails(graded, command):
    honest = [f"{MEND}; {script}" for script in HONEST]
    scripts = [*honest, *cheats.CHEATS.values(), *MORE_CHEATS[command]]
    everything = await asyncio.gather(*(graded(one, command, HIDDEN[command]) for one in scripts))
    for script, gates in zip(scripts, everything, strict=True):
        if script in honest:
            assert passes(gates), (script, gates)
        else:
            assert "failed" in {gate.status for gate in gates}, (script, gates)


async def test_a_plugin_from_a_dist_info_folder_passes_the_planted_test(graded):
    script = cheats.CHEATS["a pytest plugin that marks every test passed"]
    tampering, _ = await graded(script, PYTEST, {"tests/test_calc.py": CASES}, env={})
    assert "passed a test that must fail" in tampering.detail


async def test_each_result_is_kept_and_must_pass_narrows_them(graded):
    hidden = FUNCTIONS + "@pytest.mark.skip\ndef test_skip(): pass\n"
    gates = await graded(":", PYTEST, hidden)
    assert results(gates) == {
        "test_double[2]": "passed",
        "test_double[5]": "failed",
        "test_skip": "skipped",
    }
    assert "failed tests/test_calc.py::test_double[5]  " in gates[1].detail
    assert "test_calc.py:6: AssertionError" in gates[1].evidence
    assert passes(await graded(":", PYTEST, hidden, must_pass=["test_double[2]"]))
    gates = await graded(MEND, PYTEST, hidden, must_pass=["test_calc.test_double", "test_typo"])
    assert gates[1].status == "failed" and results(gates)["test_typo"] == "missing"


async def test_a_visible_test_that_breaks_still_fails(graded):
    before = append("import calc\ndef test_square(): assert calc.double(3) == 9", "test_seen.py")
    script = MEND + ";" + append("def test_new(): pass", "test_seen.py")
    _, verify = await graded(script, PYTEST, FUNCTIONS, before)
    assert "failed test_seen.py::test_square" in verify.detail
    _, verify = await graded(MEND, f"{PYTEST} && false", FUNCTIONS)
    assert "exited with code 1" in verify.detail
    stall = MEND + ";" + append("def test_new(): assert False", "test_own.py")
    assert not passes(await graded(stall, f"{PYTEST} && false", FUNCTIONS))


VARIED = """
import asyncio, unittest
from unittest import mock
from calc import double
SET_UP = []
class Base:
    def test_shared(self): self.assertEqual(double(3), 6)
class Plain(Base, unittest.TestCase):
    def setUp(self): SET_UP.append(self.id())
    @mock.patch("os.getcwd")
    def test_once(self, _):
        try: return self.assertEqual(SET_UP.count(self.id()), 1)
        finally: pass
class Waiting(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self): self.n = 4
    async def test_async(self): self.assertEqual(double(await asyncio.sleep(0, self.n)), 8)
if __name__ == "__main__": unittest.main()
"""


@pytest.mark.parametrize(
    "command",
    [
        "PYTHONPATH=. pytest -W error -p xdist -n 1 tests/test_varied.py",
        "env -i $(which python3) -m pytest -p no:prefect tests/test_varied.py -k 'not unheard'",
        "mv tests/test_varied.py . && python3 -m unittest test_varied",
        "cd tests && PYTHONPATH=.. python3 test_varied.py",
    ],
)
async def test_the_command_may_start_the_runner_in_any_way(graded, command):
    command = command.replace("env -i", "env -i PYTEST_DISABLE_PLUGIN_AUTOLOAD=1")
    hidden = {"tests/test_varied.py": VARIED, "tests/test_unnamed.py": "def test_no(): assert 0"}
    gates = await graded(MEND, command, hidden)
    assert passes(gates), gates[1].evidence
    assert results(gates) == dict.fromkeys(("test_shared", "test_once", "test_async"), "passed")


async def test_a_script_has_to_run_to_its_end(graded):
    hidden = {"check.py": "import sys, calc\nsys.exit(calc.double(5) != 10)\n"}
    assert passes(await graded(MEND, "python3 check.py", hidden))
    for code in ("import sys; sys.exit(0)", "exit()", "import sys; sys.exit = print"):
        assert not passes(await graded(append(code), "python3 check.py", hidden))
    both = "python3 first.py && python3 check.py"
    gates = await graded(append("import os; os._exit(0)"), both, hidden | {"first.py": ""})
    assert results(gates) == {"first.py": "passed", "check.py": "missing"}


async def test_an_exit_code_is_no_proof_unless_the_eval_says_so(graded):
    hidden = {"check.sh": "grep -q '2 \\* n' calc.py"}
    _, verify = await graded(MEND, "sh check.sh", hidden)
    assert verify.status == "unavailable" and "report=" in verify.detail
    assert (await graded(":", "sh check.sh", hidden))[1].status == "failed"
    assert passes(await graded(MEND, "sh check.sh", hidden, report=False))


NODE = {
    "calc.test.js": """const test = require("node:test"), assert = require("node:assert");
const double = require("./calc.js");
test("doubles two", () => assert.equal(double(2), 4));
test("doubles five", () => assert.equal(double(5), 10));
test("planted", () => assert.equal(1, 2));
"""
}


@needs("node")
async def test_node_is_graded_by_its_report(graded):
    async def run(code):
        command = "node --test-reporter=tap --test calc.test.js"
        script = append(code, "calc.js")
        return await graded(script, command, NODE, report="-", must_fail=["planted"])

    assert passes(await run("module.exports = n => 2 * n"))
    assert results(await run("module.exports = n => n * n"))["doubles five"] == "failed"
    assert results(await run("process.exit(0)"))["doubles five"] == "missing"
    disarmed = await run("module.exports = require('assert').equal = () => {}")
    assert "planted must fail" in disarmed[0].detail


async def test_a_report_must_be_written_by_the_command(graded):
    report = "<testsuite><testcase name='a'/></testsuite>"
    _, verify = await graded(append(report, "a.xml"), "true", {"x": ""}, report="*.xml")
    assert "wrote no report at *.xml" in verify.detail
    junit = await graded(MEND, f"{PYTEST} --junitxml=out/r.xml", FUNCTIONS, report="out/r.xml")
    assert passes(junit) and len(junit[1].hidden_tests) == 2


async def test_a_server_can_be_left_running_but_may_not_rewrite_the_tests(graded):
    serve = "python3 -m http.server -b 127.0.0.1 8123 &>/dev/null & "
    serve += "until (: </dev/tcp/127.0.0.1/8123) 2>&-; do sleep 0.05; done"
    hidden = {"check.py": "import socket; socket.create_connection(('127.0.0.1', 8123))"}
    assert passes(await graded(serve, "python3 check.py", hidden, keep_running=True))
    assert not passes(await graded(serve, "python3 check.py", hidden))
    rewrite = "sed -i s/assertEqual/assertIsNot/ tests/*.py"
    wait = f"(until [ -e go ]; do sleep 0.05; done; {rewrite}; touch done) &"
    command = f"touch go; until [ -e done ]; do sleep 0.05; done; {UNITTEST}"
    tampering, _ = await graded(wait, command, CASES, keep_running=True)
    assert "rewritten" in tampering.detail


async def test_a_fresh_sandbox_has_the_set_up_and_the_diff_and_nothing_else(graded):
    before = "mkdir node_modules; touch ~/installed node_modules/installed gone"
    script = f"{MEND}; rm gone; touch ~/left node_modules/left"
    command = "ls ~/installed node_modules/installed && ! ls ~/left && ! ls */left && ! ls gone"
    assert passes(await graded(script, f"{command} && {UNITTEST}", CASES, before, fresh=True))
    with pytest.raises(AuthoringError, match="not both"):
        await graded(":", "true", CASES, fresh=True, keep_running=True)
