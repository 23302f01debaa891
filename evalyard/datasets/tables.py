"""CSV and TSV as people save them. A file that can be read in two ways is refused."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from evalyard.datasets.files import MAX_BYTES, BadData

DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 10
_DECLARED = re.compile(r"sep=([^\"\r\n])(?=[\r\n])")
_NAME = re.compile(r"[^\W\d][^!?\n]{0,63}(?<!\.)")


class Record(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    delimiter: str
    rows: list[tuple[int, dict[str, str]]]
    """Each row with the number of its first line."""


def parse_table(text: str, usual: str) -> Table:
    """Reads with the delimiter that splits the header. `usual` is the one the suffix implies."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadData("it holds a NUL, as UTF-16 does. Save the file as UTF-8.", line)
    csv.field_size_limit(MAX_BYTES)
    if declared := _DECLARED.match(text):
        return _read(text[declared.end() :], declared[1])
    tables, faults = [], []
    for delimiter in _candidates(text, usual):
        try:
            tables.append(_read(text, delimiter))
        except BadData as fault:
            faults.append(fault)
    if len(tables) > 1:
        first, second = (table.delimiter for table in tables[:2])
        cause = f"both {first!r} and {second!r} split every row evenly."
        raise BadData(f"{cause} Say which is meant with a first line such as sep=;", 1)
    if not tables:
        raise faults[0]
    return tables[0]


def _candidates(text: str, usual: str) -> list[str]:
    """The delimiters that could be this file's, the likeliest first."""
    widths = {}
    for delimiter in dict.fromkeys(usual + DELIMITERS):
        top = list(islice(_records(text, delimiter, strict=False), _MAX_TITLE_ROWS + 2))
        below = top[_title_length(top) :]
        if below and len(below[0].cells) > 1:
            even = all(len(record.cells) == len(below[0].cells) for record in below)
            # Below a title, only an even table shows that the title is not a lone column's name.
            if even or len(top[0].cells) > 1 or delimiter == usual:
                widths[delimiter] = (len(top[0].cells) > 1, len(below[0].cells))
    if any(splits_first for splits_first, _ in widths.values()):
        even_or_first = [d for d in widths if widths[d][0] or widths[d][1] > 2]
        return sorted(even_or_first, key=lambda d: widths[d], reverse=True)
    return sorted(widths, key=lambda d: widths[d], reverse=True) or [usual]


def _records(text: str, delimiter: str, *, strict: bool = True) -> Iterator[Record]:
    """The rows that are not blank."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        mend = 'Put the whole value in quotes, and double each " inside it.'
        raise BadData(f"a quote is out of place ({error}). {mend}", line) from None


def _title_length(records: list[Record]) -> int:
    """How many rows with only a first cell stand above the first wider one."""
    for index, record in enumerate(records[: _MAX_TITLE_ROWS + 1]):
        if any(map(str.strip, record.cells[1:])):
            return index
    return 0


def _read(text: str, delimiter: str) -> Table:
    records = list(_records(text, delimiter))
    if not records:
        return Table(delimiter, [])
    start = _title_length(records)
    header = records[start]
    if start:
        _check_title(records[start - 1], header, delimiter)
    names = _names(header)
    return Table(delimiter, [(one.line, _row(names, one)) for one in records[start + 1 :]])


def _check_title(title: Record, header: Record, delimiter: str) -> None:
    if header.line > title.line + 1:
        return
    could_name_a_column = len(title.cells) == 1 and len(title.cells[0].split()) == 1
    names = filter(None, map(str.strip, header.cells))
    if could_name_a_column or not all(map(_NAME.fullmatch, names)):
        raise BadData(
            f"it has {len(header.cells)} cells and line {title.line} has one, which could be a "
            f"title or the header. Delete a title; quote a value that holds {delimiter!r}.",
            header.line,
        )


def _names(header: Record) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    [(name, count)] = Counter(names).most_common(1)
    if count > 1:
        what = f"are named {name!r}" if name else "have no name"
        raise BadData(f"{count} columns {what}. Give each a name of its own.", header.line)
    return names


def _row(names: list[str], record: Record) -> dict[str, str]:
    cells = record.cells
    if len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
        raise BadData(
            f"the header names {len(names)} columns and this row has {len(cells)}. Give each "
            "row every column, and quote a value that holds the delimiter or a line break.",
            record.line,
        )
    return dict(zip(names, cells, strict=False))
