"""Reads what a test run left behind: a JUnit report, a TAP report, or the probe's log."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from xml.etree import ElementTree

from evalyard.model.evidence import HiddenTest, HiddenTestStatus
from evalyard.runtime.secrets import clip

_MESSAGE_LIMIT = 1000
_JUNIT_STATUSES: dict[str, HiddenTestStatus] = {
    "failure": "failed",
    "error": "errored",
    "skipped": "skipped",
}
_TAP_POINT = re.compile(r"( *)(not )?ok(?: +(\d+))?(?: +-)?(?: (.*))?")
_TAP_DIRECTIVE = re.compile(r"(?<!\\)(?:^|\s)# *(skip|todo)\S*(.*)", re.IGNORECASE)
_TAP_PLAN = re.compile(r"( *)1\.\.(\d{1,9})\b.*")
_TAP_TIME = re.compile(r"\s+# time=.*")


class BadReport(Exception):
    """The report is cut short, or is not one."""


def read_report(content: bytes) -> list[HiddenTest]:
    """The tests of a JUnit or TAP report. Raises `BadReport`."""
    if content.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"<"):
        return _read_junit(content)
    return _read_tap(content.decode("utf-8-sig", errors="replace"))


def _read_junit(content: bytes) -> list[HiddenTest]:
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise BadReport(f"is not valid XML: {error}") from None
    return [_junit_case(case) for case in root.iter("testcase")]


def _junit_case(case: ElementTree.Element) -> HiddenTest:
    name = "::".join(filter(None, (case.get("classname"), case.get("name"))))
    duration = None
    with suppress(ValueError):
        duration = seconds if math.isfinite(seconds := float(case.get("time", ""))) else None
    status: HiddenTestStatus = "passed"
    message = ""
    # Some runners mark a test that did not run by an attribute alone.
    if case.get("status") in ("notrun", "disabled", "skipped"):
        status = "skipped"
    for tag, meaning in _JUNIT_STATUSES.items():
        if (finding := case.find(tag)) is not None:
            status = "xfailed" if finding.get("type") in ("pytest.xfail", "todo") else meaning
            message = clip(finding.get("message") or (finding.text or "").strip(), _MESSAGE_LIMIT)
            break
    return HiddenTest(name=name, status=status, duration_s=duration, message=message)


def _read_tap(text: str) -> list[HiddenTest]:
    """Subtests count too. Each plan must be met, since it is all that shows a run to be whole."""
    tests: list[HiddenTest] = []
    planned = points = 0
    has_plan = False
    for line, notes in _tap_lines(text):
        if line.lstrip().startswith("Bail out!"):
            raise BadReport(f"ends with {clip(line.strip(), 200)!r}")
        if (plan := _TAP_PLAN.fullmatch(line)) and not plan[1]:
            planned, has_plan = planned + int(plan[2]), True
        elif point := _TAP_POINT.fullmatch(line):
            points += not point[1]
            tests.append(_tap_point(point, notes, len(tests) + 1))
    if not has_plan:
        raise BadReport("is neither JUnit XML nor TAP with a plan such as 1..3")
    if points != planned:
        raise BadReport(f"plans {planned} tests and reports {points}")
    return tests


def _tap_lines(text: str) -> Iterator[tuple[str, str]]:
    """Each line, with the block of YAML that follows it."""
    lines = re.split(r"\r?\n", text)
    at = 0
    while at < len(lines):
        line, end = lines[at].rstrip(), at + 1
        if _TAP_POINT.fullmatch(line) and end < len(lines) and lines[end].strip() == "---":
            closing = lines[end].rstrip().replace("---", "...")
            while end < len(lines) and lines[end].rstrip() != closing:
                end += 1
        yield line, "\n".join(note.strip() for note in lines[at + 2 : end])
        at = end


def _tap_point(point: re.Match[str], notes: str, position: int) -> HiddenTest:
    description = _TAP_TIME.sub("", point[4] or "")
    status: HiddenTestStatus = "failed" if point[2] else "passed"
    message = notes if point[2] else ""
    if directive := _TAP_DIRECTIVE.search(description):
        description, message = description[: directive.start()], directive[2].strip()
        status = "skipped" if directive[1].lower() == "skip" else "xfailed"
    name = re.sub(r"\\([#\\])", r"\1", description.strip()) or f"test {point[3] or position}"
    return HiddenTest(name=name, status=status, message=clip(message, _MESSAGE_LIMIT))


@dataclass
class ProbeLog:
    """What `probe.py` saw, in all the processes of one command."""

    under_pytest: bool = False
    collected: list[str] = field(default_factory=list)
    selected: list[str] = field(default_factory=list)
    """Those of the collected tests that the runner then set out to run."""
    results: list[HiddenTest] = field(default_factory=list)
    unended_scripts: list[str] = field(default_factory=list)
    """The hidden files that were started as programs, and were not seen to end."""
    cut_short: list[str] = field(default_factory=list)
    """The tests that passed although their function was not seen to return."""
    planted_passed: list[str] = field(default_factory=list)


def read_probe(content: bytes) -> ProbeLog:
    """Raises `BadReport` for a line that the probe did not write."""
    log = ProbeLog()
    lists = {
        "collected": log.collected,
        "selected": log.selected,
        "script_started": log.unended_scripts,
        "planted_passed": log.planted_passed,
    }
    try:
        for line in content.split(b"\n")[:-1]:
            fields = json.loads(line)
            event, name = fields["event"], str(fields["name"])
            if event == "runner":
                log.under_pytest = True
            elif event == "script_ended":
                log.unended_scripts.remove(name)
            elif event == "result":
                log.results.append(test := HiddenTest.model_validate(fields))
                if test.status == "passed" and not fields["returned"]:
                    log.cut_short.append(name)
            else:
                lists[event].append(name)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadReport("something else wrote to the log of the tests' results") from None
    return log
