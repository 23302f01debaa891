"""JUnit XML: a suite for each experiment, and a test case for each eval's verdict."""

from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evalyard.model.attempt import AttemptResult
from evalyard.model.summary import EvalSummary, ExperimentSummary, RunSummary
from evalyard.reporters import failure, overview
from evalyard.reporters.files import FileReporter, failures_in
from evalyard.runtime.terminal import spelt_out

_TAGS = {"failed": "failure", "errored": "error", "incomplete": "error", "skipped": "skipped"}
_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error"}
_NOT_XML = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}
_ATTEMPTS_DESCRIBED = 3
_EVALS_AT_ONCE = 5000


class JUnit(FileReporter):
    """Writes JUnit XML, for the test page of a CI system.

    Args:
        path: The file. A relative path starts at the project root, and missing folders are made.
    """

    def render(self, summary: RunSummary) -> str:
        root = Element("testsuites", name=f"evalyard {summary.run_id}")
        root.extend(self._suite(experiment) for experiment in summary.experiments)
        _count(root, _TOTALS)
        indent(root)
        xml = spelt_out(tostring(root, encoding="unicode")).translate(_NOT_XML)
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}\n'

    def _suite(self, experiment: ExperimentSummary) -> Element:
        run = experiment.run
        suite = Element("testsuite", name=run.experiment, time=f"{experiment.duration_s or 0:.3f}")
        suite.set("timestamp", run.started_at.isoformat(timespec="seconds"))
        suite.extend(self._cases(experiment))
        remarks = "\n".join(overview.remarks(experiment))
        if not experiment.ok and not overview.troubled(experiment):
            # Such as a drop of the whole suite: the file must not be green when the run is not.
            case = SubElement(suite, "testcase", name="(whole suite)", classname=run.experiment)
            SubElement(case, "failure", message="The run failed as a whole.").text = remarks
        SubElement(suite, "system-out").text = remarks
        _count(suite, _TOTALS | {"skipped": "skipped"})
        return suite

    def _cases(self, experiment: ExperimentSummary) -> Iterator[Element]:
        for start in range(0, len(experiment.verdicts), _EVALS_AT_ONCE):
            verdicts = experiment.verdicts[start : start + _EVALS_AT_ONCE]
            not_passed = [one.eval_id for one in verdicts if one.verdict != "passed"]
            attempts = defaultdict(list)
            for result in failures_in(self._store, experiment, not_passed):
                attempts[result.eval_id].append(result)
            for verdict in verdicts:
                if verdict.verdict == "incomplete" and experiment.run.status == "eliminated":
                    verdict = verdict.model_copy(update={"verdict": "skipped"})
                yield _case(experiment.experiment, verdict, attempts[verdict.eval_id])


def _case(experiment: str, verdict: EvalSummary, attempts: list[AttemptResult]) -> Element:
    case = Element("testcase", name=verdict.eval_id, classname=experiment)
    counts = overview.attempts_of(verdict)
    if tag := _TAGS.get(verdict.verdict):
        alike = [result for result in attempts if result.outcome == verdict.verdict]
        message = failure.reason(alike[0]) if alike else counts
        problem = SubElement(case, tag, type=verdict.verdict, message=message)
        if verdict.verdict != "skipped":
            described = map(failure.describe, (alike or attempts)[:_ATTEMPTS_DESCRIBED])
            problem.text = "\n\n".join([f"Attempts: {counts}", *described])
    elif verdict.excused or verdict.cached or verdict.failed or verdict.errored:
        SubElement(case, "system-out").text = f"Attempts: {counts}"
    return case


def _count(parent: Element, totals: dict[str, str]) -> None:
    for attribute, tag in totals.items():
        parent.set(attribute, str(sum(1 for _ in parent.iter(tag))))
