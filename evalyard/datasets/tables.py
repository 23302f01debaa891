"""CSV and TSV as people save them. A file that can be read in two ways is refused."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from evalyard.datasets.files import MAX_BYTES, BadData
from evalyard.datasets.table_layout import MAX_TITLE_ROWS, Record, named_rows, title_length

_DELIMITERS = ",;\t|"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_DECLARED = re.compile(r"sep=([^\"\r\n])(?=[\r\n])")


class DelimitedTable(NamedTuple):
    delimiter: str
    has_title: bool
    rows: list[tuple[int, dict[str, str]]]
    """Each row with the number of its first line."""


def parse_table(text: str, usual: str) -> DelimitedTable:
    """Reads with the one delimiter that fits. `usual` is the one that the suffix implies."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadData("it holds a NUL character. Remove it, or save UTF-16 as UTF-8.", line)
    csv.field_size_limit(MAX_BYTES)
    if declared := _DECLARED.match(text):
        return _read(text[declared.end() :], declared[1])
    widths = {delimiter: _header_width(text, delimiter) for delimiter in usual + _DELIMITERS}
    candidates = sorted(filter(widths.get, widths), key=lambda delimiter: -widths[delimiter])
    if not candidates or (usual == "\t" and usual in candidates):
        return _read(text, usual)
    tables, faults = [], []
    for delimiter in candidates:
        try:
            tables.append(_read(text, delimiter))
        except BadData as fault:
            faults.append(fault)
    if not tables:
        raise faults[0]
    return _only([table for table in tables if not table.has_title] or tables)


def _only(tables: list[DelimitedTable]) -> DelimitedTable:
    if len(tables) > 1:
        cause = f"both {tables[0].delimiter!r} and {tables[1].delimiter!r} split every row evenly."
        raise BadData(f"{cause} Say which is meant with a first line such as sep=;", 1)
    return tables[0]


def _header_width(text: str, delimiter: str) -> int:
    """How many columns this delimiter makes at the top of the file, or 0 if it makes no table."""
    top = _top(text, delimiter)
    title = title_length(top)
    below = [len(record.cells) for record in top[title:]]
    # What looks like a title may be a lone column, in which a value holds the delimiter.
    if not below or (title and (len(below) < 2 or 1 in below)):
        return 0
    return below[0] if below[0] > 1 else 0


def _read(text: str, delimiter: str) -> DelimitedTable:
    top = _top(text, delimiter)
    title = title_length(top)
    is_spaced = bool(top) and {cell[:1] for cell in top[title].cells[1:]} == {" "}
    records = list(_records(text, delimiter, strict=True, skip_spaces=is_spaced))
    return DelimitedTable(delimiter, title > 0, named_rows(records, is_spaced))


def _top(text: str, delimiter: str) -> list[Record]:
    records = _records(text, delimiter, strict=False, skip_spaces=False)
    return list(islice(records, MAX_TITLE_ROWS + 2))


def _records(text: str, delimiter: str, *, strict: bool, skip_spaces: bool) -> Iterator[Record]:
    """The rows that are not blank."""
    lines = (found[0] for found in _LINE.finditer(text))
    reader = csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=skip_spaces)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        mend = 'Put the whole value in quotes, and double each " inside it.'
        raise BadData(f"a quote is out of place ({error}). {mend}", line) from None
