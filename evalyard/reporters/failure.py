"""Why an attempt did not pass, in words that are safe to print."""

import re
import shlex
from collections.abc import Iterator
from textwrap import indent

from evalyard.model.attempt import AttemptResult
from evalyard.model.evidence import AssertionResult, TurnRecord
from evalyard.runtime.secrets import clip
from evalyard.runtime.terminal import printable, spelt_out
from evalyard.scoring.turns import last_error

_MAX_ASSERTIONS = 10
_MAX_TEXT = 2000
_TRACEBACK_LINES = 12
_STOPPED = {
    "early_exit": "another attempt of this eval passed",
    "interrupted": "the run was interrupted",
    "budget": "the budget was spent",
    "halted": "the experiment was halted",
    "eliminated": "the experiment was eliminated from the race",
}
_PURPOSES = {
    "planned": "",
    "confirm": ", to confirm",
    "base": ", of the base",
    "probe": ", a probe",
}


def describe(result: AttemptResult) -> str:
    """The heading, what went wrong and where, and the command that runs it again."""
    body = printable("\n".join(explain(result)))
    return f"{heading(result)}\n{indent(body, '  ')}\n  rerun: {rerun_command(result)}"


def heading(result: AttemptResult) -> str:
    state = (result.outcome or "stopped").upper()
    purpose = _PURPOSES[result.purpose]
    return spelt_out(f"{state} {result.eval_id} (attempt {result.attempt}{purpose})")


def reason(result: AttemptResult) -> str:
    """One line for any attempt, whatever became of it."""
    if result.stop_reason:
        text = _STOPPED[result.stop_reason]
    elif result.outcome == "skipped":
        text = result.skip_reason or "skipped"
    elif result.outcome == "passed":
        text = "scored only" if result.scored_only else "passed"
    elif result.error:
        text = result.error
    elif found := culprits(result):
        text = ": ".join(filter(None, (_place(found[0]), _finding(found[0]))))
    else:
        text = result.outcome or ""
    return one_line(text)


def cause(result: AttemptResult) -> str:
    """One line that is the same for attempts which went wrong in the same way."""
    found = culprits(result)
    return one_line(_place(found[0])) if found and not result.error else reason(result)


def gist(error: str) -> str:
    """What stays the same when an error recurs: not its ids, times, places and URLs' paths."""
    return re.sub(r"^\S+:\d+: |(?<=[\w:])/\S*|\w*\d\w*", "", error.partition("\n")[0])


def rerun_command(result: AttemptResult) -> str:
    arguments = [result.experiment, result.eval_id]
    if any(argument.startswith("-") for argument in arguments):
        arguments.insert(0, "--")
    if result.outcome == "failed" and {one.severity for one in culprits(result)} == {"soft"}:
        arguments.insert(0, "--strict")
    if result.timeout_override is not None:
        arguments[:0] = "--timeout", f"{result.timeout_override:.12g}"
    return spelt_out(shlex.join(["evalyard", "run", *arguments]))


def culprits(result: AttemptResult) -> list[AssertionResult]:
    """The assertions that stood in the way of a pass."""
    failed = [one for one in result.assertions if one.status == "failed"]
    gates = [one for one in failed if one.severity == "gate"]
    if result.outcome == "failed":
        return gates or failed
    missing = [one for one in result.assertions if one.status == "unavailable"]
    return gates + [one for one in missing if not one.optional]


def failed_turns(result: AttemptResult) -> list[TurnRecord]:
    """The turns of a failed attempt in which the agent gave up, though the test went on."""
    if result.outcome != "failed":
        return []
    return [record for record in result.turns if record.turn.status == "failed"]


def explain(result: AttemptResult) -> Iterator[str]:
    """The lines between the heading and the rerun command."""
    found = culprits(result)
    missing = [one.detail for one in found if one.status == "unavailable" and one.detail]
    if result.error and not any(detail in result.error for detail in missing):
        yield from explain_error(result)
    # What an agent said as it gave up often explains every assertion that follows.
    for record in failed_turns(result):
        error = one_line(last_error(record.turn))
        if not any(error in one_line(one.detail, _MAX_TEXT) for one in found):
            yield f"turn {record.index + 1} failed: {error}"
            break
    for assertion in found[:_MAX_ASSERTIONS]:
        yield explain_assertion(assertion)
    if len(found) > _MAX_ASSERTIONS:
        yield f"and {len(found) - _MAX_ASSERTIONS} more assertions"
    if not found and not result.error:
        yield reason(result)
    if result.failure_class:
        yield f"classified as {result.failure_class}: {one_line(result.failure_reason or '')}"


def explain_error(result: AttemptResult) -> Iterator[str]:
    phase = "" if result.error_phase in (None, "test") else f" in the {result.error_phase} phase"
    tries = f", after {result.retries + 1} tries" if result.tries else ""
    message = indent(clip(result.error or "", _MAX_TEXT), "  ").lstrip()
    yield f"{result.error_kind} error{phase}{tries}: {message}"
    # Where the network broke or the clock ran out says nothing about the user's code.
    if result.traceback and result.error_kind in ("agent", "eval"):
        lines = result.traceback.rstrip().split("\n")
        while lines and lines[-1].strip() in (result.error or ""):
            lines.pop()  # It ends with the message, which stands above.
        yield from (f"  {clip(line, 300)}" for line in lines[-_TRACEBACK_LINES:])


def explain_assertion(assertion: AssertionResult) -> str:
    finding = clip(_finding(assertion), _MAX_TEXT)
    return "\n".join(filter(None, (_place(assertion), indent(finding, "  "))))


def one_line(text: str, limit: int = 300) -> str:
    return printable(" ".join(clip(text, limit).split()))


def _place(assertion: AssertionResult) -> str:
    loc = assertion.loc
    where = f"{loc.file}:{loc.line}  " if loc else ""
    groups = f"  [{' > '.join(assertion.group_path)}]" if assertion.group_path else ""
    return f"{where}{clip(assertion.source.strip() or assertion.name, 300)}{groups}"


def _finding(assertion: AssertionResult) -> str:
    lines = [assertion.detail]
    if assertion.status == "unavailable":
        lines = [f"unavailable: {assertion.detail}"]
    elif assertion.score is not None and (assertion.severity == "soft" or 0 < assertion.score < 1):
        needed = "" if assertion.threshold is None else f", threshold {assertion.threshold:g}"
        lines.append(f"score {assertion.score:.3g}{needed}")
    if assertion.rationale and assertion.rationale not in assertion.detail:
        lines.append(assertion.rationale)
    return "\n".join(filter(None, lines))
