"""The store's tables. Their columns follow the models' fields, and are only ever added to."""

from datetime import datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel

from evalyard.model.attempt import AttemptResult, Phase
from evalyard.model.errors import StoreError
from evalyard.model.events import Event
from evalyard.model.evidence import (
    Artifact,
    AssertionResult,
    FileChange,
    HiddenTest,
    Span,
    ToolCall,
    TurnRecord,
)
from evalyard.model.labels import Label
from evalyard.model.model_call import ModelCall
from evalyard.model.run import RunRecord, RunSettings
from evalyard.model.turn import Turn

FORMAT_VERSION = 1
FORMAT_KEY = "evalyard_format"

EVENT_MODELS: tuple[type[BaseModel], ...] = get_args(get_args(Event)[0])
TOKEN_COLUMNS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
PHASE_COLUMNS = {phase: f"{phase}_s" for phase in get_args(Phase)}
RECORDED = {
    "attempts": ("cost_usd", "judge_cost_usd", "user_cost_usd", "spent_usd", *TOKEN_COLUMNS),
    "assertions": ("cost_usd",),
    "turns": ("cost_usd",),
    "model_calls": TOKEN_COLUMNS,
}
"""The columns that are 0 in a copy, which spent nothing. Each has a twin with the original."""

_ATTEMPT_KEY = {
    "run_id": "VARCHAR",
    "experiment": "VARCHAR",
    "eval_id": "VARCHAR",
    "attempt": "BIGINT",
}
_SQL_TYPES: dict[Any, str] = {
    str: "VARCHAR",
    int: "BIGINT",
    float: "DOUBLE",
    bool: "BOOLEAN",
    datetime: "TIMESTAMPTZ",
    tuple[str, ...]: "VARCHAR[]",
}


class Table(NamedTuple):
    """Rows written under a `key` replace all the earlier rows with that key."""

    key: tuple[str, ...]
    columns: dict[str, str]


def check_format(stated: object, file: object) -> int:
    """The version that a file states, unless it is one that this release cannot read."""
    if str(stated) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise StoreError(
            f"{file} is in version {stated} of the store's format, and this release reads up to "
            f"version {FORMAT_VERSION}. To open it, upgrade Evalyard."
        )
    return int(str(stated))


def recorded(column: str) -> str:
    """The name of the twin of one of the `RECORDED` columns."""
    return f"recorded_{column}"


def _sql_type(annotation: Any) -> str:
    origin = get_origin(annotation)
    arguments = [argument for argument in get_args(annotation) if argument is not NoneType]
    if origin is Literal:
        return "VARCHAR"
    if origin is Annotated or (origin in (Union, UnionType) and len(arguments) == 1):
        return _sql_type(arguments[0])
    return _SQL_TYPES.get(annotation, "JSON")


def _columns(*models: type[BaseModel], without: tuple[str, ...] = ()) -> dict[str, str]:
    return {
        name: _sql_type(field.annotation)
        for model in models
        for name, field in model.model_fields.items()
        if name not in without
    }


def _of_attempt(columns: dict[str, str]) -> Table:
    return Table(tuple(_ATTEMPT_KEY), _ATTEMPT_KEY | columns)


_POSITION = {"position": "BIGINT"}
_ELSEWHERE = ("phases", "assertions", "turns", "tool_calls", "diff", "spans", "model_calls")

OF_ASSERTION = ("hidden_tests", "artifacts")
"""The fields of an assertion that are tables of their own."""
TABLES = {
    "attempts": _of_attempt(
        _columns(AttemptResult, without=_ELSEWHERE)
        | dict.fromkeys(TOKEN_COLUMNS, "BIGINT")
        | dict.fromkeys(PHASE_COLUMNS.values(), "DOUBLE")
        | {"spent_usd": "DOUBLE", "retries": "BIGINT", "files_changed": "BIGINT"}
    ),
    "assertions": _of_attempt(_POSITION | _columns(AssertionResult, without=OF_ASSERTION)),
    "hidden_tests": _of_attempt(_POSITION | {"assertion": "BIGINT"} | _columns(HiddenTest)),
    "artifacts": _of_attempt(_POSITION | {"assertion": "BIGINT"} | _columns(Artifact)),
    "turns": _of_attempt(
        {"turn": "BIGINT"} | _columns(TurnRecord, Turn, without=("index", "turn", "events"))
    ),
    "events": _of_attempt(
        _POSITION
        | {"turn": "BIGINT", "session": "BIGINT", "origin": "VARCHAR"}
        | _columns(*EVENT_MODELS)
    ),
    "tool_calls": _of_attempt(_POSITION | _columns(ToolCall)),
    "model_calls": _of_attempt(_POSITION | _columns(ModelCall)),
    "diffs": _of_attempt(_POSITION | _columns(FileChange)),
    "spans": _of_attempt(
        _POSITION
        | _columns(Span, without=("start", "end"))
        | {"started_at": "TIMESTAMPTZ", "duration_s": "DOUBLE"}
        | {"start_epoch_s": "DOUBLE", "end_epoch_s": "DOUBLE"}
    ),
    "sources": Table(("run_id", "file"), dict.fromkeys(("run_id", "file", "text"), "VARCHAR")),
    # Last, so that a run is listed in Parquet only once the rest of it is there.
    "runs": Table(("run_id", "experiment"), _columns(RunRecord, RunSettings)),
}
for _table, _names in RECORDED.items():
    TABLES[_table].columns.update({recorded(name): TABLES[_table].columns[name] for name in _names})
ATTEMPT_TABLES = tuple(name for name, table in TABLES.items() if "attempt" in table.key)
LABELS = Table(("label_id",), _columns(Label))
"""People write these after a run, so they pass through no journal."""
VIEWS = TABLES | {"labels": LABELS}
