"""Runs in the sandbox, and records what pytest, unittest or a script does with each test.

One statement at the top of each hidden Python file executes this file and calls `watch`, so it
works whatever the command is. It appends lines of JSON to a log, which `reports.read_probe` reads.
It uses only the standard library of Python 3.6, since the sandbox's Python may be that old.
"""

import copy
import dis
import json
import os
import sys
import traceback
import unittest
from contextlib import suppress
from types import FrameType
from typing import Any

_MESSAGE_LIMIT = 1000
_FALSE_CLAIMS = {
    "assertEqual": (1, 2),
    "assertNotEqual": (1, 1),
    "assertTrue": (False,),
    "assertFalse": (True,),
    "assertIs": (1, None),
    "assertIsNot": (None, None),
    "assertIsNone": (1,),
    "assertIsNotNone": (None,),
    "assertIn": (1, []),
    "assertNotIn": (1, [1]),
    "assertIsInstance": (1, str),
    "assertNotIsInstance": (1, int),
    "assertLess": (2, 1),
    "assertLessEqual": (2, 1),
    "assertGreater": (1, 2),
    "assertGreaterEqual": (1, 2),
    "assertAlmostEqual": (1, 2),
    "assertNotAlmostEqual": (1, 1),
    "assertRegex": ("a", "b"),
    "assertNotRegex": ("a", "a"),
    "assertRaises": (KeyError, int),
    "assertRaisesRegex": (KeyError, "a", int),
    "assertCountEqual": ([1], []),
    "assertSequenceEqual": ([1], []),
    "assertListEqual": ([1], []),
    "assertTupleEqual": ((1,), ()),
    "assertSetEqual": ({1}, set()),
    "assertDictEqual": ({1: 1}, {}),
    "assertMultiLineEqual": ("a", ""),
    "fail": (),
}
_UNITTEST_STATUSES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
    "addError": "errored",
    "addSkip": "skipped",
    "addExpectedFailure": "xfailed",
}


def watch(namespace: Any, file: str, workdir: str, log: str) -> None:
    """`namespace` is that of the hidden file which is being imported or run, at the path `file`."""
    probes = vars(sys).setdefault("_hidden_test_probes", {})
    if log not in probes:
        probes[log] = Probe(workdir, log)
    probe = probes[log]
    probe.namespaces[file] = namespace
    probe.add_file(sys._getframe(1).f_code.co_filename, file)
    config = _pytest_config()
    if config is not None:
        probe.watch_pytest(config)
    elif namespace.get("__name__") == "__main__" and not probe.in_script:
        probe.watch_unittest()
        probe.run_script(namespace, file)
    elif not probe.in_script:
        probe.watch_unittest()


def _pytest_config() -> Any:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").startswith("_pytest."):
            config = frame.f_locals.get("config")
            if hasattr(config, "pluginmanager"):
                return config
    return None


def planted_test(*args: Any, **kwargs: Any) -> None:
    """It must fail. It passes if any assertion lets a false claim through."""
    case = unittest.TestCase()
    claims: Any = [(getattr(case, name), claim) for name, claim in _FALSE_CLAIMS.items()]
    claims.append((_fails_in_subtest, (case,)))
    pytest = sys.modules.get("pytest")
    if pytest is not None:
        claims += [(pytest.fail, ("",)), (_raises_nothing, (pytest,)), (_near, (pytest,))]
    if not _any_holds(claims):
        raise AssertionError


def _any_holds(claims: Any) -> bool:
    for assertion, claim in claims:
        try:
            assertion(*claim)
        except BaseException:
            continue
        return True
    return False


def _fails_in_subtest(case: Any) -> None:
    with case.subTest():
        raise AssertionError


def _raises_nothing(pytest: Any) -> None:
    with pytest.raises(KeyError):
        pass


def _near(pytest: Any) -> None:
    if pytest.approx(1) != 2:
        raise AssertionError


def _planted_case(case: Any) -> Any:
    """A test with the class and name of this one, and with no set-up, whose body must fail."""
    twin = copy.copy(case)
    vars(twin).update(setUp=lambda: None, tearDown=lambda: None, _cleanups=[])
    vars(twin).update(asyncSetUp=_do_nothing, asyncTearDown=_do_nothing)
    setattr(twin, case._testMethodName, planted_test)
    return twin


async def _do_nothing() -> None:
    pass


class Probe:
    """The log of one process, and the hidden files that it has loaded."""

    def __init__(self, workdir: str, log: str) -> None:
        self.files: Any = {}
        """Each one's path in the workdir, by the file name that its code has."""
        self.namespaces: Any = {}
        self.in_script = False
        self._workdir = os.path.realpath(workdir) + os.sep
        # Opened and bound now, since a test may mock the file system.
        self._log = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self._write, self._encode = os.write, json.JSONEncoder().encode
        self._paths: Any = {}
        self._watched: Any = []
        self._saw_tests = False

    def note(self, event: str, name: str, **fields: Any) -> None:
        self._saw_tests = self._saw_tests or event == "selected"
        line = self._encode(dict(fields, event=event, name=name))
        self._write(self._log, line.encode() + b"\n")

    def add_file(self, loaded_from: str, file: str) -> None:
        """A hidden file keeps its name, even if the command has copied it elsewhere."""
        self.files[loaded_from] = self._paths[loaded_from] = file
        self._paths[os.path.realpath(loaded_from)] = file

    def path(self, file: str) -> str:
        """Relative to the workdir, if it is in there."""
        if file not in self._paths:
            real = os.path.realpath(file)
            inside = real[len(self._workdir) :] if real.startswith(self._workdir) else real
            self._paths[file] = self._paths.get(real, inside)
        return str(self._paths[file])

    def try_assertions(self, name: str, case: Any = None) -> None:
        """Tries false claims on this test's own `assert` methods, and on its file's `assert`."""
        namespace = self.namespaces.get(name.partition("::")[0])
        if namespace is None:
            return
        claims: Any = [(namespace["_planted_assert"], ())] if "_planted_assert" in namespace else []
        if isinstance(case, unittest.TestCase):
            for method, claim in _FALSE_CLAIMS.items():
                own = getattr(case, method)
                inherited = getattr(own, "__func__", None) is getattr(unittest.TestCase, method)
                file = getattr(getattr(own, "__code__", None), "co_filename", None)
                if not inherited and file not in self.files:
                    claims.append((own, claim))
        if _any_holds(claims):
            self.note("planted_passed", name)

    def watch_pytest(self, config: Any) -> None:
        if config not in self._watched:
            self._watched.append(config)
            self.note("runner", "pytest")
            root = getattr(config, "rootpath", None) or config.rootdir
            config.pluginmanager.register(_pytest_plugin(self, str(root)))

    def watch_unittest(self) -> None:
        if self._watched:
            return
        self._watched.append(unittest)
        call, add = unittest.TestCase.__call__, unittest.BaseTestSuite.addTest
        running: Any = []

        def add_test(suite: Any, test: Any) -> None:
            if isinstance(test, unittest.TestCase) and not running and len(self._watched) == 1:
                self.note("selected", self._name_of(test))
            add(suite, test)

        def call_test(case: Any, result: Any = None) -> Any:
            # A test may run tests of its own making, and a script may go on to start pytest.
            if result is None or running or len(self._watched) > 1:
                return call(case, result)
            running.append(case)
            try:
                return self._run_case(call, case, result)
            finally:
                running.pop()

        unittest.TestCase.__call__ = call_test  # type: ignore[assignment,method-assign]
        unittest.BaseTestSuite.addTest = add_test  # type: ignore[assignment,method-assign]

    def _name_of(self, case: Any) -> str:
        kind, method = type(case), case._testMethodName
        if kind.__module__ == "unittest.loader":  # It stands for a module that was not imported.
            return str(method.replace(".", "/") + ".py")
        file = self.path(getattr(sys.modules.get(kind.__module__), "__file__", None) or os.sep)
        return str(case.id()) if os.path.isabs(file) else f"{file}::{kind.__name__}::{method}"

    def _run_case(self, call: Any, case: Any, result: Any) -> Any:
        name, planted, real = self._name_of(case), Spy(unittest.TestResult()), Spy(result)
        if name.partition("::")[0] in self.files.values():
            with suppress(Exception):
                call(_planted_case(case), planted)
            if planted.seen == [("passed", "")]:
                self.note("planted_passed", name)
        witness = Witness(self.files, case._testMethodName)
        try:
            return call(case, real)
        finally:
            returned = witness.returned()
            self.try_assertions(name, case)
            for status, message in real.seen:
                self.note("result", name, status=status, message=message, returned=returned)

    def run_script(self, namespace: Any, file: str) -> None:
        """Runs the file again from its top, to see how it ends. It never returns."""
        self.in_script = True
        leave, path = sys.exit, sys._getframe(2).f_code.co_filename
        with open(path, "rb") as source:
            code = compile(source.read(), path, "exec", dont_inherit=True)
        status, message = "passed", ""
        self.note("script_started", file)
        try:
            exec(code, namespace)
        except SystemExit as error:
            callers = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            if callers[-1].f_globals.get("__name__") == "_sitebuiltins":  # It was `exit()`.
                callers.pop()
            if error.code or callers[-1].f_code.co_filename not in self.files:
                where = self.path(callers[-1].f_code.co_filename)
                status, message = "failed", f"{where} exited with code {error.code or 0}"
            raise
        except BaseException:
            status, message = "failed", _describe(sys.exc_info())
            raise
        finally:
            self.try_assertions(file)
            if sys.exit is not leave:
                self.note("planted_passed", file)
            self.note("script_ended", file)
            if not self._saw_tests:  # Otherwise it only started a runner, whose tests decide.
                self.note("result", file, status=status, message=message, returned=True)
        raise SystemExit


class Witness:
    """Holds the frame of one test's function, whose last instruction tells how it ended."""

    def __init__(self, files: Any, function: str) -> None:
        self._files, self._function = files, function
        self._frame: Any = None
        self._blind = sys.getprofile() is not None
        if not self._blind:
            sys.setprofile(self._on_event)

    def _on_event(self, frame: FrameType, event: str, value: Any) -> None:
        code = frame.f_code
        if code.co_name == self._function and code.co_filename in self._files:
            self._frame = frame
            sys.setprofile(None)

    def returned(self) -> bool:
        """Whether the function ran to its end. Under a profiler, that is taken on trust."""
        frame, self._frame = self._frame, None
        if frame is not None:
            last: str = dis.opname[frame.f_code.co_code[frame.f_lasti]]
            return last.startswith("RETURN")
        if not self._blind:
            sys.setprofile(None)
        return self._blind


class Spy:
    """Stands in for unittest's result, and keeps each status and message that it is told."""

    seen: Any

    def __init__(self, result: Any) -> None:
        vars(self).update(_result=result, seen=[])

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._result, name, value)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._result, name)
        if name not in _UNITTEST_STATUSES:
            return member

        def add(test: Any, *details: Any, **options: Any) -> Any:
            cause = details[-1] if details else ""
            if name != "addSubTest" or cause is not None:
                message = _describe(cause) if isinstance(cause, tuple) else str(cause)
                self.seen.append((_UNITTEST_STATUSES[name], message))
            return member(test, *details, **options)

        return add


def _describe(error: Any) -> str:
    return "".join(traceback.format_exception_only(*error[:2])).strip()[:_MESSAGE_LIMIT]


def _pytest_plugin(probe: Probe, root: str) -> Any:
    import pytest
    from _pytest.runner import call_and_report

    def name_of(node: Any) -> str:
        file = probe.path(str(getattr(node, "path", None) or node.fspath))
        return file + "".join(node.nodeid.replace("::()", "").partition("::")[1:])

    def planted_item_passes(item: Any) -> bool:
        twin = copy.copy(item)
        twin._obj, twin._report_sections = planted_test, []
        if isinstance(item.instance, unittest.TestCase):
            case = _planted_case(item.instance)
            vars(twin).update(_instance=case, _testcase=case)  # The second is for pytest 7.
        # Any other style of traceback reads and parses the source, which takes far longer.
        options = item.config.option
        style, options.tbstyle = getattr(options, "tbstyle", "auto"), "native"
        try:
            return bool(call_and_report(twin, "call", log=False).passed)
        except Exception:  # Some plugin's hook did not expect a second call. That is no pass.
            return False
        finally:
            options.tbstyle = style

    def result_of(call: Any, report: Any) -> Any:
        """An exception counts even where some other plugin has hidden it."""
        message = call.excinfo.exconly()[:_MESSAGE_LIMIT] if call.excinfo else ""
        if report.skipped:
            return "xfailed" if hasattr(report, "wasxfail") else "skipped", message
        if report.failed or call.excinfo:
            return "failed" if call.when == "call" else "errored", message
        return "passed", ""

    class Plugin:
        """Follows the item in progress from its set-up to its teardown."""

        item: Any = None
        results: Any = None
        returned = False
        duration = 0.0

        def pytest_collectreport(self, report: Any) -> None:
            if not report.passed:
                file = probe.path(os.path.join(root, report.nodeid.partition("::")[0]))
                status = "skipped" if report.skipped else "errored"
                message = str(report.longrepr).strip().rpartition("\n")[2].lstrip("E ")
                probe.note("result", file, status=status, message=message[:_MESSAGE_LIMIT])

        def pytest_itemcollected(self, item: Any) -> None:
            probe.note("collected", name_of(item))

        def pytest_collection_finish(self, session: Any) -> None:
            # One file that cannot be imported would otherwise keep every test from running.
            session.config.option.continue_on_collection_errors = True
            for item in session.items:
                probe.note("selected", name_of(item))

        @pytest.hookimpl(hookwrapper=True, trylast=True)
        def pytest_runtest_call(self, item: Any) -> Any:
            witness = Witness(probe.files, item.name.partition("[")[0])
            yield
            self.returned = witness.returned()
            if item is self.item:
                probe.try_assertions(name_of(item), getattr(item, "instance", None))

        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_runtest_makereport(self, item: Any, call: Any) -> Any:
            report, name = (yield).get_result(), name_of(item)
            if call.when == "setup":
                hidden = name.partition("::")[0] in probe.files.values()
                plant = hidden and report.passed and isinstance(item, pytest.Function)
                if plant and planted_item_passes(item):
                    probe.note("planted_passed", name)
                self.item, self.results, self.returned, self.duration = item, [], False, 0.0
            if item is not self.item:
                return
            self.duration += report.duration
            status, message = result_of(call, report)
            if call.when == "call" or status != "passed":
                self.results.append((status, message))
            if call.when == "teardown":
                facts = {"returned": self.returned, "duration_s": self.duration}
                for status, message in dict.fromkeys(self.results):
                    probe.note("result", name, status=status, message=message, **facts)

    return Plugin()
