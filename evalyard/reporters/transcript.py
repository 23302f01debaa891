"""One attempt in full, as text: its assertions, transcript and diff."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from textwrap import indent
from typing import Any

from evalyard.model import events
from evalyard.model.attempt import AttemptResult
from evalyard.model.evidence import TurnRecord
from evalyard.reporters import failure, overview
from evalyard.runtime.secrets import clip
from evalyard.runtime.terminal import printable, spelt_out

_MAX_VALUE = 4000
_MAX_PASSES = 50
_MAX_ARTIFACT = 20_000


def render(result: AttemptResult) -> str:
    sections = {
        "Error": failure.explain_error(result) if result.error else (),
        "Retried": (retry.reason for retry in result.tries),
        "Assertions": _assertions(result),
        "Hidden tests": _hidden_tests(result),
        "Transcript": (line for record in result.turns for line in _turn(record)),
        "The eval's commands": _commands(result),
        "Diff": _diff(result),
        "Artifacts": _artifacts(result),
        "Log": result.log,
        "Diagnostics": result.diagnostics,
    }
    blocks = [f"{failure.heading(result)}\n  {spelt_out(', '.join(_facts(result)))}"]
    blocks += [
        f"{title}\n{indent(printable(body), '  ')}"
        for title, lines in sections.items()
        if (body := "\n".join(lines))
    ]
    return "\n\n".join([*blocks, f"rerun: {failure.rerun_command(result)}"])


def _facts(result: AttemptResult) -> Iterator[str]:
    yield f"{result.experiment} in run {result.run_id}"
    yield f"agent {result.agent}"
    if result.model:
        yield f"model {result.model}"
    if result.duration_s is not None:
        yield overview.duration(result.duration_s)
    if result.spent_usd is not None:
        yield f"${result.spent_usd:.4f}"
    if result.cached_from:
        yield f"cached from {result.cached_from}"
    if result.failure_class:
        yield f"classified as {result.failure_class} ({result.failure_reason})"
    if result.stop_reason or result.skip_reason or result.scored_only:
        yield failure.reason(result)


def _assertions(result: AttemptResult) -> Iterator[str]:
    """Those that one call recorded, as `verify` does two, are told apart by name."""
    names = Counter(source for source, _ in {(one.source, one.name) for one in result.assertions})
    for one in result.assertions:
        place, newline, finding = failure.explain_assertion(one).partition("\n")
        name = f"  ({failure.one_line(one.name)})" if one.source and names[one.source] > 1 else ""
        yield _labelled(one.status, f"{place}{name}{newline}{finding}")


def _hidden_tests(result: AttemptResult) -> Iterator[str]:
    """Every test that did not pass, then the first of those that did."""
    tests = [test for one in result.assertions for test in one.hidden_tests]
    passed = [test for test in tests if test.status == "passed"]
    for test in [test for test in tests if test.status != "passed"] + passed[:_MAX_PASSES]:
        name = test.name if test.required else f"{test.name}  (not required)"
        yield _labelled(test.status, f"{name}\n{indent(test.message, '  ')}")
    if len(passed) > _MAX_PASSES:
        yield _labelled("passed", f"and {len(passed) - _MAX_PASSES} more, which --json lists")


def _artifacts(result: AttemptResult) -> Iterator[str]:
    for artifact in (artifact for one in result.assertions for artifact in one.artifacts):
        heading = f"-- {artifact.path}: {artifact.size:,} bytes"
        if artifact.text is None:
            yield f"{heading}, {'binary' if artifact.base64 else 'too large to keep'}"
        elif len(artifact.text) > _MAX_ARTIFACT:
            half = _MAX_ARTIFACT // 2
            gap = "[... --json has the whole file ...]"
            yield "\n".join([heading, artifact.text[:half], gap, artifact.text[-half:].rstrip()])
        else:
            yield f"{heading}\n{artifact.text}".rstrip()


def _turn(record: TurnRecord) -> Iterator[str]:
    session = f", session {record.session}" if record.session else ""
    yield f"-- turn {record.index + 1}{session}: {record.turn.status}"
    if record.input.text:
        yield _labelled("user", record.input.text)
    for file in record.input.files or ():
        yield _labelled("file", f"{file.filename or ''} ({file.mime_type})")
    for response in record.input.responses or ():
        yield _labelled("answer", response.option_id or response.text or "")
    yield from (_labelled(*_event(event)) for event in record.turn.events)
    if record.turn.data is not None:
        yield _labelled("data", _value(record.turn.data))


def _event(event: events.Event) -> tuple[str, str]:
    match event:
        case events.Message():
            return event.role, event.text
        case events.Thinking():
            return "thinking", event.text
        case events.ActionCalled():
            return "call", f"{event.name} {_value(event.input)}"
        case events.SubagentCalled():
            return "subagent", event.name
        case events.ActionResult() | events.SubagentCompleted():
            return event.status, _value(event.output)
        case events.InputRequested():
            return "asks", _value(event.request.model_dump(exclude_none=True))
        case events.Compaction():
            return "compaction", event.reason or ""
        case events.ErrorEvent():
            return "error", event.message


def _commands(result: AttemptResult) -> Iterator[str]:
    for one in result.commands:
        ending = "cut short" if one.exit_code is None else f"exit {one.exit_code}"
        lines = [one.command, one.stdout.rstrip(), one.stderr.rstrip()]
        yield _labelled("timed out" if one.timed_out else ending, "\n".join(filter(None, lines)))


def _diff(result: AttemptResult) -> Iterable[str]:
    if result.diff == ():
        yield "no file changed"
    for change in result.diff or ():
        yield f"{change.change} {change.path}"
        yield indent(
            "(binary or too large)" if change.patch is None else change.patch.rstrip(), "  "
        )


def _value(value: Any) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return clip(text, _MAX_VALUE)


def _labelled(label: str, text: str) -> str:
    return f"{label:<12}" + text.rstrip().replace("\n", "\n" + " " * 12)
