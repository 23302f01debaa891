"""`--classify`: asks the judge whose fault a failed attempt was."""

from collections.abc import Iterator

from evalyard.model.attempt import AttemptResult
from evalyard.model.settings import JudgeSettings
from evalyard.model.usage import sum_known
from evalyard.runtime.secrets import clip
from evalyard.scoring.display import as_text
from evalyard.scoring.judges import Judges

_CLASSES = ("model", "infra", "timeout")
_QUESTION = """\
A coding agent failed an evaluation. Choose the main cause.

model: the agent had a fair chance, and its work was wrong or incomplete.
infra: the environment let it down, as with a missing tool, no network or a broken test.
timeout: the agent, or a command that it needed, ran out of time.

[BEGIN DATA]
[Record]: {{output}}
[END DATA]"""
_LINE_LIMIT = 600
_FIRST_EVENTS, _LAST_EVENTS, _MOST_LISTED = 10, 50, 20


async def classify(result: AttemptResult, judges: Judges, settings: JudgeSettings) -> AttemptResult:
    """The result with a class and its reason, or with a diagnostic. Its outcome never changes."""
    record = "\n".join(_record(result))
    choice, reason, cost = await judges.choose(settings, _QUESTION, record, _CLASSES)
    update: dict[str, object] = {"judge_cost_usd": sum_known((result.judge_cost_usd, cost))}
    if choice is None:
        update["diagnostics"] = (*result.diagnostics, f"The failure was not classified: {reason}")
    else:
        update |= {"failure_class": choice, "failure_reason": reason}
    return result.model_copy(update=update)


def _record(result: AttemptResult) -> Iterator[str]:
    events = list(_events(result))
    if (left_out := len(events) - _FIRST_EVENTS - _LAST_EVENTS) > 0:
        events[_FIRST_EVENTS:-_LAST_EVENTS] = [f"({left_out} events are left out)"]
    yield from ("What happened:", *events, "", "Files that the agent changed:")
    yield from (f"{file.change} {file.path}" for file in (result.diff or ())[:_MOST_LISTED])
    yield from ("", "Checks that failed:")
    failed = [check for check in result.assertions if check.status == "failed"]
    for check in failed[:_MOST_LISTED]:
        yield f"{check.source or check.name}: {check.detail}\n{check.evidence}"


def _events(result: AttemptResult) -> Iterator[str]:
    for record in result.turns:
        yield f"user: {clip(record.input.text, 4 * _LINE_LIMIT)}"
        for event in record.turn.events:
            # An output comes last, since it is what gets clipped.
            fields = {name: value for name, value in event if value and name != "call_id"}
            fields = dict(sorted(fields.items(), key=lambda field: field[0] == "output"))
            yield clip(as_text(fields), _LINE_LIMIT)
