"""Decides, test by test, whether a run proves that the hidden tests passed."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from evalyard.model.evidence import HiddenTest
from evalyard.sandboxes.commands import CommandResult
from evalyard.sandboxes.grading.declarations import Declarations
from evalyard.sandboxes.grading.names import Key, NameIndex, file_of, key_of
from evalyard.sandboxes.grading.reports import ProbeLog

BROKEN = ("failed", "errored")
_MORE_AFTER_THE_TESTS = re.compile(r"(pytest|unittest|[ -]test)\b.*&&", re.DOTALL)
_WORST_FIRST = ("failed", "errored", "xfailed", "skipped", "missing", "passed")


@dataclass
class TestRun:
    """Everything that one run of the command left behind."""

    result: CommandResult
    files: Collection[str]
    """The hidden files' paths."""
    declared: Declarations
    probe: ProbeLog = field(default_factory=ProbeLog)
    reported: list[HiddenTest] | None = None
    """The tests of the report, if one was named."""
    report_problem: str | None = None
    tampering: list[str] = field(default_factory=list)

    def tests(self) -> list[HiddenTest]:
        """One result for each test that ran or should have: its worst, if it has several."""
        unended = [HiddenTest(name=name, status="missing") for name in self.probe.unended_scripts]
        found: dict[Key, HiddenTest] = {}
        for test in [*self.probe.results, *unended, *self._reported_tests()]:
            first = found.setdefault(key_of(test.name), test)
            if _WORST_FIRST.index(test.status) < _WORST_FIRST.index(first.status):
                found[key_of(test.name)] = test.model_copy(update={"name": first.name})
        tests = list(found.values())
        return tests + [HiddenTest(name=name, status="missing") for name in self._missing(tests)]

    def forgeries(self) -> list[str]:
        """The signs that the runner's word cannot be taken."""
        plain = {one.name for one in self.declared.python if one.plain}
        cut_short = [name for name in self.probe.cut_short if name.partition("[")[0] in plain]
        signs = list(self.tampering)
        for name in self.probe.planted_passed[:1]:
            signs.append(f"the runner passed a test that must fail, planted as {name}")
        for name in cut_short[:1]:
            signs.append(f"the runner passed {name}, whose function did not run to its end")
        return signs

    def can_be_proved(self) -> bool:
        """False when nothing would have told of the tests, had they run."""
        if self.reported is not None:
            return True
        return bool(self.declared.python_files) and not self.declared.javascript

    def _reported_tests(self) -> Iterable[HiddenTest]:
        """Node reports a file as a test that passed when it merely exits with 0."""
        names = {posixpath.basename(path) for path in self.files}
        for test in self.reported or ():
            last = posixpath.basename(test.name.rpartition("::")[2])
            if test.status != "passed" or last not in names or last.endswith((".sh", ".t")):
                yield test

    def _missing(self, tests: Sequence[HiddenTest]) -> list[str]:
        probe, declared = self.probe, self.declared
        ran = {test.name for test in tests}
        collected = probe.selected if declared.filtered else probe.collected + probe.selected
        missing = [name for name in dict.fromkeys(collected) if name not in ran]
        if declared.filtered:
            return missing
        functions = {name.partition("[")[0] for name in (*ran, *missing)}
        other_runner = not probe.under_pytest and bool(probe.selected or probe.results)
        for one in declared.python:
            if one.name not in functions and not (one.pytest_only and other_runner):
                missing.append(one.name)
        if self.reported is not None and declared.javascript:
            # Runners put the titles of the enclosing groups before a test's own, or after it.
            titles = "\n".join(ran)
            missing += [name for name in dict.fromkeys(declared.javascript) if name not in titles]
        return missing


def weigh(
    run: TestRun,
    must_pass: Sequence[str] | None,
    must_fail: Sequence[str],
    is_agents: Callable[[str], bool],
) -> tuple[list[HiddenTest], list[str]]:
    """Each test with whether it has to pass, and each sign of tampering.

    Without `must_pass`, every hidden test has to. So has any other that failed, unless the agent
    wrote it.
    """
    tests = {test.name: test for test in run.tests()}
    others = [name for name in tests if not is_agents(name)]
    index = NameIndex(others if must_pass or must_fail else ())

    def named(wanted: Iterable[str]) -> set[str]:
        found = set()
        for name in wanted:
            if not (matches := index.find(name)):
                tests.setdefault(name, HiddenTest(name=name, status="missing"))
            found.update(matches or [name])
        return found

    planted = named(must_fail)
    if must_pass is not None:
        required = named(must_pass)
    else:
        probed = {*run.probe.collected, *run.probe.selected, *(t.name for t in run.probe.results)}
        required = {
            name
            for name in others
            if name not in probed or file_of(name) in run.files or tests[name].status in BROKEN
        }
        if _MORE_AFTER_THE_TESTS.search(run.result.command):
            # A failing test of the agent's would keep the rest of the command from running.
            required |= {name for name, test in tests.items() if test.status in BROKEN}
    signs = run.forgeries() + [
        f"{name} must fail, and it {'is missing' if status == 'missing' else f'was {status}'}"
        for name in sorted(planted)
        if (status := tests[name].status) not in BROKEN
    ]
    required -= planted
    weighed = [test.model_copy(update={"required": n in required}) for n, test in tests.items()]
    return weighed, signs


def shortfall(run: TestRun, tests: Sequence[HiddenTest]) -> str | None:
    """Why the tests do not prove a pass, or `None` if they do."""
    required = [test for test in tests if test.required]
    bad = [test for test in required if test.status != "passed"]
    if run.report_problem:
        return run.report_problem
    if bad:
        counts = ", ".join(f"{n} {s}" for s, n in Counter(test.status for test in bad).items())
        bad.sort(key=lambda test: _WORST_FIRST.index(test.status))
        lines = [f"{test.status} {test.name}  {test.message}".strip() for test in bad[:5]]
        return "\n".join(
            [f"{len(bad)} of {len(required)} tests did not pass ({counts})"]
            + [line.partition("\n")[0] for line in lines]
        )
    return None if required else "no hidden test was seen to run"
