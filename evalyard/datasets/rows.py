"""`load_rows`: a dataset in any supported format."""

import reprlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack, overload

from pydantic import BaseModel

from evalyard.datasets.files import BadData, StrPath, listed, read_text, reading
from evalyard.datasets.json_files import parse_json_rows
from evalyard.datasets.tables import parse_table, read_workbook
from evalyard.datasets.typed_rows import typed_row
from evalyard.model.errors import UsageError, did_you_mean

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_OPTIONS_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv"), ("columns", "delimiter", "encoding")),
    **dict.fromkeys((".json", ".jsonl", ".ndjson", ".yaml", ".yml"), ("encoding",)),
    ".xlsx": ("columns", "sheet"),
    ".parquet": (),
}


class Rows(list[T]):
    """A dataset's rows, and the absolute `path` of their file."""

    def __init__(self, rows: Iterable[T], path: Path) -> None:
        super().__init__(rows)
        self.path = path


class ReadOptions(TypedDict, total=False):
    columns: list[str] | tuple[str, ...] | None
    delimiter: str | None
    encoding: str | None
    sheet: str | None


@overload
def load_rows(
    path: StrPath, model: None = None, **options: Unpack[ReadOptions]
) -> Rows[dict[str, Any]]: ...
@overload
def load_rows(path: StrPath, model: type[M], **options: Unpack[ReadOptions]) -> Rows[M]: ...
def load_rows(
    path: StrPath, model: type[BaseModel] | None = None, **options: Unpack[ReadOptions]
) -> Rows[Any]:
    """Reads CSV, TSV, Excel, JSON, JSON Lines, YAML or Parquet, as dicts or instances of `model`.

    Args:
        path: The file, from the project root. Its suffix tells the format.
        model: A Pydantic model for each row. Without one, a table's cells stay text.
        columns: The names of the columns of a table that has no header.
        delimiter: The character between cells, where more than one would fit.
        encoding: Such as `"cp1252"` or `"gbk"`, for text that is neither UTF-8 nor UTF-16.
        sheet: The name of the sheet, in a workbook that has several.
    """
    if model is not None and not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise UsageError(f"load_rows: model is {model!r}. Give a subclass of pydantic.BaseModel.")
    with reading(path) as file:
        parsed, delimiter = _parse(file, options)
        rows: Rows[Any] = Rows((), file)
        for number, (line, row) in enumerate(parsed, 1):
            if not isinstance(row, dict):
                shown = reprlib.repr(row)
                raise BadData(f"row {number} is {shown}, not a mapping of names to values.", line)
            try:
                rows.append(row if model is None else typed_row(row, model, delimiter))
            except ValueError as error:
                raise BadData(f"in row {number}, {error}", line) from None
        if model and rows and not any(row.model_fields_set for row in rows):
            raise BadData(f"no row fills any of the fields {list(model.model_fields)}.")
        return rows


def _parse(file: Path, options: ReadOptions) -> tuple[Iterable[tuple[int | None, Any]], str | None]:
    """Each row with its line, in the formats that have lines, and the delimiter of a table."""
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    _check(suffix, options)
    if suffix == ".parquet":
        from evalyard.datasets.parquet_files import read_parquet

        return ((None, row) for row in read_parquet(file)), None
    if suffix == ".xlsx":
        return read_workbook(file, options.get("sheet"), options.get("columns")).rows, ""
    text = read_text(file, options.get("encoding"))
    if suffix in (".csv", ".tsv"):
        usual = "," if suffix == ".csv" else "\t"
        table = parse_table(text, usual, options.get("delimiter"), options.get("columns"))
        return table.rows, table.delimiter
    if suffix in (".yaml", ".yml"):
        from evalyard.datasets.yaml_files import parse_yaml

        return listed(parse_yaml(text), "load_yaml"), None
    return parse_json_rows(text, is_lines=suffix != ".json"), None


def _check(suffix: str, options: ReadOptions) -> None:
    if suffix not in _OPTIONS_BY_SUFFIX:
        known = ", ".join(_OPTIONS_BY_SUFFIX)
        raise BadData(f"the format is told by the suffix, which must be one of {known}.")
    for name, value in options.items():
        if name not in (known_options := _OPTIONS_BY_SUFFIX[suffix]) and value is not None:
            raise BadData(f"a {suffix} file takes no {name}=.{did_you_mean(name, known_options)}")
    if (names := options.get("columns")) is not None:
        is_list = isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)
        if not is_list or not names or len(set(names)) < len(names):
            raise BadData(f"columns= is {names!r}. Give a list of different names.")
    delimiter = options.get("delimiter")
    if delimiter is not None and (len(str(delimiter)) != 1 or delimiter in ('"', "\r", "\n")):
        raise BadData(f"delimiter= is {delimiter!r}. Give one character, such as ';' or '\\t'.")
