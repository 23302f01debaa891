"""`load_rows`: a dataset in any supported format."""

import re
import reprlib
from collections.abc import Iterable
from datetime import date
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

from pydantic import BaseModel, ValidationError

from evalyard.datasets.files import BadData, StrPath, read_text, reading
from evalyard.datasets.json_files import parse_json, parse_json_lines
from evalyard.datasets.tables import parse_table
from evalyard.model.checking import explain
from evalyard.model.errors import UsageError

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".yaml", ".yml", ".parquet")
_THOUSANDS_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_SERIAL_DAY = re.compile(r"\d{5}(\.\d+)?")


class Rows(list[T]):
    """A dataset's rows, and the absolute `path` of their file."""

    def __init__(self, rows: Iterable[T], path: Path) -> None:
        super().__init__(rows)
        self.path = path


class _Parsed(NamedTuple):
    rows: Iterable[tuple[int | None, Any]]
    """Each row with its line, in the formats that have lines."""
    delimiter: str | None = None


@overload
def load_rows(path: StrPath, model: None = None) -> Rows[dict[str, Any]]: ...
@overload
def load_rows(path: StrPath, model: type[M]) -> Rows[M]: ...
def load_rows(path: StrPath, model: type[BaseModel] | None = None) -> Rows[Any]:
    """Reads CSV, TSV, JSON, JSON Lines, YAML or Parquet, as dicts or as instances of `model`.

    The path starts at the project root. A CSV's cells stay text unless the model types them.
    """
    if model is not None and not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise UsageError(f"load_rows: model is {model!r}. Give a subclass of pydantic.BaseModel.")
    with reading(path) as file:
        parsed = _parse(file)
        rows: Rows[Any] = Rows((), file)
        for number, (line, row) in enumerate(parsed.rows, 1):
            if not isinstance(row, dict):
                shown = reprlib.repr(row)
                raise BadData(f"row {number} is {shown}, not a mapping of names to values.", line)
            try:
                rows.append(row if model is None else _typed(row, model, parsed.delimiter))
            except ValueError as error:
                raise BadData(f"in row {number}, {error}", line) from None
        return rows


def _parse(file: Path) -> _Parsed:
    match Path(file.name.lower().removesuffix(".gz")).suffix:
        case ".csv" | ".tsv" as suffix:
            table = parse_table(read_text(file), "," if suffix == ".csv" else "\t")
            return _Parsed(table.rows, table.delimiter)
        case ".jsonl" | ".ndjson":
            return _Parsed(parse_json_lines(read_text(file)))
        case ".json":
            return _listed(parse_json(read_text(file)), "load_json")
        case ".yaml" | ".yml":
            from evalyard.datasets.yaml_files import parse_yaml

            return _listed(parse_yaml(read_text(file)), "load_yaml")
        case ".parquet":
            from evalyard.datasets.parquet_files import read_parquet

            return _Parsed((None, row) for row in read_parquet(file))
    raise BadData(f"the format is told by the suffix, which must be one of {', '.join(_SUFFIXES)}.")


def _listed(document: Any, loader: str) -> _Parsed:
    if not isinstance(document, list):
        shown = reprlib.repr(document)
        raise BadData(f"it holds {shown}, not a list of rows. {loader}() reads any document.")
    return _Parsed((None, row) for row in document)


def _typed(row: dict[str, Any], model: type[M], delimiter: str | None) -> M:
    if delimiter:
        row = _spelt_as_fields(row, model)
    try:
        typed = _from_cells(row, model) if delimiter else model.model_validate(row)
    except ValidationError as error:
        problem = explain(error, model)
        if problem.endswith("is required."):
            problem += f" The row has {reprlib.repr(list(row))}; Field(alias=...) names one."
        raise ValueError(problem) from None
    if delimiter:
        _refuse_ambiguous(row, typed, delimiter)
    return typed


def _spelt_as_fields(row: dict[str, str], model: type[BaseModel]) -> dict[str, str]:
    """A column `Max cost` fills the field `max_cost`, which would else keep its default."""
    fields = {field.alias or name for name, field in model.model_fields.items()}
    unfilled = {_plain(name): name for name in fields - row.keys()}
    if not unfilled:
        return row
    spelt = {
        column if column in fields else unfilled.get(_plain(column), column): cell
        for column, cell in row.items()
    }
    if len(spelt) < len(row):
        raise ValueError(
            "two columns differ only in case or punctuation, and fit one field. Rename one."
        )
    return spelt


def _plain(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", name.casefold())) or name


def _refuse_ambiguous(row: dict[str, str], typed: BaseModel, delimiter: str) -> None:
    for name, field in type(typed).model_fields.items():
        cell, value = row.get(field.alias or name, "").strip(), getattr(typed, name)
        if isinstance(value, date) and _SERIAL_DAY.fullmatch(cell):
            raise ValueError(
                f"{name} is {cell!r}, which could be a spreadsheet's day number or seconds since "
                "1970. Write it as 2024-01-31 or 2024-01-31T09:30."
            )
        # Semicolons are the mark of a locale in which 1.234 is over a thousand.
        if delimiter == ";" and isinstance(value, Number) and _THOUSANDS_OR_DECIMAL.fullmatch(cell):
            raise ValueError(
                f"{name} is {cell!r}, whose dot could mark thousands or decimals in a file with "
                f"semicolons. Write {cell.replace('.', '')} or {cell}0."
            )


def _from_cells(row: dict[str, str], model: type[M]) -> M:
    """A blank cell that its field refuses stands for the default, or else for `None`."""
    try:
        return model.model_validate(row, strict=False)
    except ValidationError as error:
        refused = {problem["loc"][0] for problem in error.errors() if problem["loc"]}
    required = {f.alias or name for name, f in model.model_fields.items() if f.is_required()}
    blank = {name for name, cell in row.items() if name in refused and not cell.strip()}
    filled = {name: cell for name, cell in row.items() if name not in blank}
    return model.model_validate(filled | dict.fromkeys(blank & required), strict=False)
