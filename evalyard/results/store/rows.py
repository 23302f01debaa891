"""Takes results apart into the rows of the tables, and puts them together again."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from evalyard.model.attempt import AttemptKey, AttemptResult
from evalyard.model.evidence import Span
from evalyard.model.run import RunRecord
from evalyard.results.store.schema import (
    EVENT_MODELS,
    OF_ASSERTION,
    PHASE_COLUMNS,
    RECORDED,
    TOKEN_COLUMNS,
    recorded,
)

Row = dict[str, Any]
Rows = dict[str, list[Row]]
"""By table. A row leaves out its null columns, and one of an attempt leaves out the key."""

_EVENT_TYPES = {model.model_fields["type"].default for model in EVENT_MODELS}
_KEY = set(AttemptKey._fields)
_YEAR_10000 = 253_402_300_800


def run_row(run: RunRecord) -> Row:
    row = run.model_dump(exclude_none=True)
    return {**row["settings"], **row}


def split(result: AttemptResult) -> Rows:
    row = result.model_dump(exclude_none=True, exclude=_KEY)
    turns, diff, phases = row.pop("turns"), row.pop("diff", None), row.pop("phases")
    row.update({name: row["usage"][name] for name in TOKEN_COLUMNS if name in row["usage"]})
    row.update({PHASE_COLUMNS[phase]: seconds for phase, seconds in phases.items()})
    row.update(spent_usd=result.spent_usd, retries=result.retries)
    if result.model is None:
        usages = (record.turn.usage for record in result.turns)
        row["model"] = next((usage.model for usage in usages if usage and usage.model), None)
    row["files_changed"] = None if diff is None else len(diff)
    del row["spans"]
    assertions = _numbered(row.pop("assertions"))
    of_assertions = {
        table: _numbered(
            {"assertion": one["position"], **part} for one in assertions for part in one.pop(table)
        )
        for table in OF_ASSERTION
    }
    return {
        "attempts": [row],
        "assertions": assertions,
        **of_assertions,
        "events": _numbered(event for record in turns for event in _event_rows(record)),
        "turns": [_turn_row(record) for record in turns],
        "tool_calls": _numbered(row.pop("tool_calls")),
        "model_calls": _numbered(row.pop("model_calls")),
        "diffs": _numbered(diff or ()),
        "spans": _numbered(map(span_row, result.spans)),
    }


def span_row(span: Span) -> Row:
    row = span.model_dump(exclude_none=True, exclude={"start", "end"})
    if 0 <= span.start < _YEAR_10000:
        row["started_at"] = datetime.fromtimestamp(span.start, UTC)
    times = {"start_epoch_s": span.start, "end_epoch_s": span.end}
    return row | times | {"duration_s": span.end - span.start}


def _numbered(rows: Iterable[Row]) -> list[Row]:
    return [{"position": position, **row} for position, row in enumerate(rows)]


def _turn_row(record: Row) -> Row:
    row = {**record, **record["turn"], "turn": record["index"]}
    del row["index"], row["events"]
    return row


def _event_rows(record: Row) -> list[Row]:
    place = {"turn": record["index"], "session": record["session"]}
    prompt = {"role": "user", "text": record["input"]["text"], "loc": record.get("loc")}
    return [
        {**place, "origin": "runner", "type": "message", **prompt},
        *({**place, "origin": "agent", **event} for event in record["turn"]["events"]),
    ]


def assemble(key: AttemptKey, rows: Rows) -> AttemptResult:
    """The inverse of `split`. It passes over columns and event types that it does not know."""
    rows = defaultdict(list, rows)
    for table, names in RECORDED.items():
        for one in rows[table]:
            one.update({name: one[recorded(name)] for name in names if recorded(name) in one})
    [row] = rows["attempts"]
    fields = {
        **row,
        **key._asdict(),
        "phases": {phase: row[name] for phase, name in PHASE_COLUMNS.items() if name in row},
        "assertions": _assertions(rows),
        "turns": _turn_records(rows["turns"], rows["events"]),
        "tool_calls": rows["tool_calls"],
        "model_calls": rows["model_calls"],
        "diff": None if row.get("files_changed") is None else rows["diffs"],
        "spans": [
            {**span, "start": span["start_epoch_s"], "end": span["end_epoch_s"]}
            for span in rows["spans"]
        ],
    }
    return AttemptResult.model_validate(fields, extra="ignore")


def _assertions(rows: Rows) -> list[Row]:
    parts = defaultdict(list)
    for table in OF_ASSERTION:
        for part in rows[table]:
            parts[table, part["assertion"]].append(part)
    return [
        {**row, **{table: parts[table, row["position"]] for table in OF_ASSERTION}}
        for row in rows["assertions"]
    ]


def _turn_records(turns: list[Row], events: list[Row]) -> list[Row]:
    by_turn = defaultdict(list)
    for event in events:
        if event.get("origin") == "agent" and event["type"] in _EVENT_TYPES:
            by_turn[event["turn"]].append(event)
    return [
        {**row, "index": row["turn"], "turn": {**row, "events": by_turn[row["turn"]]}}
        for row in turns
    ]
