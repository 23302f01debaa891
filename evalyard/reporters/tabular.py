"""A query's rows as a table, JSON or CSV, in each of which text stays text."""

import csv
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any, TextIO

from pydantic_core import from_json, to_json

from evalyard.results.store.engine import Connection
from evalyard.runtime.secrets import clip
from evalyard.runtime.spreadsheets import as_cell
from evalyard.runtime.terminal import spelt_out

TABLE_ROWS = 1000
CELL_WIDTH = 200


def write_table(found: Connection, out: TextIO) -> None:
    """For reading, so a long cell is shortened and a long result cut."""
    from rich.cells import cell_len

    rows = found.fetchmany(TABLE_ROWS + 1)
    cells = [list(map(_cell, row)) for row in (_names(found), *rows[:TABLE_ROWS])]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(_is_number(row[index]) for row in rows) for index in range(len(widths))]
    cells.insert(1, ["-" * width for width in widths])
    for line in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        padded = (
            gap + cell if right else cell + gap
            for cell, gap, right in zip(line, gaps, numeric, strict=True)
        )
        print("  ".join(padded).rstrip(), file=out)
    if len(rows) > TABLE_ROWS:
        print(f"(the first {TABLE_ROWS} rows; --csv and --json give them all)", file=out)


def write_json(found: Connection, out: TextIO) -> None:
    """A list of objects, one on each line, with JSON columns as values rather than strings."""
    names = _names(found)
    is_json = [str(column[1]) == "JSON" for column in found.description]
    separator = "\n"
    out.write("[")
    for row in _stream(found):
        values = (
            from_json(value) if parse and value is not None else value
            for value, parse in zip(row, is_json, strict=True)
        )
        out.write(separator + _json(dict(zip(names, values, strict=True)), ensure_ascii=True))
        separator = ",\n"
    out.write("\n]\n")


def write_csv(found: Connection, out: TextIO) -> None:
    """Text that a spreadsheet would take for a formula gets a `'` before it."""
    on_terminal = out.isatty()

    def field(value: Any) -> str:
        text = "" if value is None else _text(value)
        if not _is_number(value):
            text = as_cell(text)
        return spelt_out(text) if on_terminal else text

    writer = csv.writer(out)
    writer.writerow(map(field, _names(found)))
    writer.writerows(map(field, row) for row in _stream(found))


def _names(found: Connection) -> list[str]:
    """The columns' names, with a suffix on any that repeats."""
    names: list[str] = []
    for name, *_ in found.description:
        while name in names:
            name += "_1"
        names.append(name)
    return names


def _stream(found: Connection) -> Iterator[tuple[Any, ...]]:
    while rows := found.fetchmany(2048):
        yield from rows


def _cell(value: Any) -> str:
    if isinstance(value, float):
        value = float(f"{value:.6g}") if abs(value) < 1 else round(value, 6)
    text = "NULL" if value is None else _text(value)
    text = clip(text, CELL_WIDTH)
    return spelt_out(text).replace("\n", r"\n").replace("\t", r"\t")


def _text(value: Any) -> str:
    if isinstance(value, bool | list | tuple | dict):
        return _json(value)
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float, Decimal)


def _json(value: Any, ensure_ascii: bool = False) -> str:
    return to_json(
        _decimals_as_floats(value),
        ensure_ascii=ensure_ascii,
        inf_nan_mode="null",
        bytes_mode="base64",
        fallback=str,
    ).decode()


def _decimals_as_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _decimals_as_floats(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_decimals_as_floats, value))
    return float(value) if isinstance(value, Decimal) else value
