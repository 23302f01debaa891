"""CSV, TSV and workbooks as people save them. A file that can be read in two ways is refused."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from evalyard.datasets.files import MAX_BYTES, BadData, lines_of, too_large

_DELIMITERS = ",;\t|"
_DECLARED = re.compile(r"sep=([^\"\r\n])(?=[\r\n])")
_MOST_TITLES = 10
_NAME = re.compile(r"[^\W\d][^!?\n]{0,63}(?<!\.)")
# What a column may hold and a name hardly is: a number other than a year, or a date; a question.
_VALUES = (re.compile(r"(?!(19|20)\d\d$)[-+]?\d[\d.,:/-]*"), re.compile(r"(?s)(\S+\s+){2}.*[?？]"))
_CHOICE = re.compile("[A-J]")


class Record(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    rows: list[tuple[int, dict[str, str]]]
    """Each row with the number of its first line."""
    has_title: bool = False
    delimiter: str = ""


def parse_table(text: str, usual: str, given: str | None, columns: Sequence[str] | None) -> Table:
    """Reads with the `given` delimiter, or the one that fits. The suffix implies the `usual`."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadData("it holds a NUL character. Remove it, or give the file's encoding=.", line)
    csv.field_size_limit(MAX_BYTES)
    if declared := _DECLARED.match(text):
        text, given = text[declared.end() :], given or declared[1]
    widths = {each: _width(text, each, columns) for each in given or usual + _DELIMITERS}
    candidates = sorted(filter(widths.get, widths), key=lambda delimiter: -widths[delimiter])
    if not candidates or (usual == "\t" and usual in candidates):
        candidates = [given or usual]
    tables, faults = [], []
    for delimiter in candidates:
        try:
            top = _top(text, delimiter)
            is_spaced = bool(top) and {c[:1] for c in top[_titles(top)].cells[1:]} == {" "}
            records = list(_records(text, delimiter, strict=True, skipinitialspace=is_spaced))
            tables.append(_table(records, columns, is_spaced)._replace(delimiter=delimiter))
        except BadData as fault:
            faults.append(fault)
    if not tables:
        raise faults[0]
    first, *others = [table for table in tables if not table.has_title] or tables
    if others:
        cause = f"both {first.delimiter!r} and {others[0].delimiter!r} split every row evenly."
        raise BadData(f"{cause} Say which is meant with delimiter=.", 1)
    return first


def _width(text: str, delimiter: str, columns: Sequence[str] | None) -> int:
    """How many columns this delimiter makes at the top of the file, or 0 if it makes no table."""
    top = _top(text, delimiter)
    titles = 0 if columns else _titles(top)
    below = [len(record.cells) for record in top[titles:]]
    # What looks like a title may be a lone column, in which a value holds the delimiter.
    if not below or (titles and (len(below) < 2 or 1 in below)) or len(columns or ()) == 1:
        return 0
    return below[0] if below[0] > 1 else 0


def _top(text: str, delimiter: str) -> list[Record]:
    return list(islice(_records(text[: 2**20], delimiter), _MOST_TITLES + 2))


def _records(text: str, delimiter: str, **dialect: Any) -> Iterator[Record]:
    """The rows that are not blank."""
    reader = csv.reader(lines_of(text), delimiter=delimiter, **dialect)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        mend = 'Put the whole value in quotes, and double each " inside it.'
        raise BadData(f"a quote is out of place ({error}). {mend}", line) from None


def read_workbook(file: Path, sheet: str | None, columns: Sequence[str] | None) -> Table:
    """One sheet of an `.xlsx` file, with its cells as text, as a CSV of it would have them."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise too_large()
        with CalamineWorkbook.from_path(file) as book:
            names = [name for name in book.sheet_names if sheet in (None, name)]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
            filled = [found for found in sheets if found.start]
            if not names or len(filled) > 1:
                raise BadData(f"its sheets are {book.sheet_names}. Name one with sheet=.")
    except (BadZipFile, CalamineError) as error:
        raise BadData(f"not a valid .xlsx workbook: {error}") from None
    if not filled or not filled[0].start:
        return Table([])
    grid: Sequence[Sequence[Any]] = filled[0].to_python(preserve_errors=True)
    records = (
        Record(line, [*map(_as_text, cells)])
        for line, cells in enumerate(grid, filled[0].start[0] + 1)
    )
    return _table([record for record in records if any(map(str.strip, record.cells))], columns)


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"  # The digits that a spreadsheet keeps.
    return str(getattr(cell, "value", cell))  # An error cell's value is its text, such as `#N/A`.


def _table(records: list[Record], columns: Sequence[str] | None, is_spaced: bool = False) -> Table:
    if not records:
        return Table([])
    start = _titles(records)
    header, data = records[start], records[start + 1 :]
    names = _names(header)
    if columns and [*map(str.casefold, columns)] != [*map(str.casefold, names)]:
        return Table([(record.line, _row(list(columns), record)) for record in records])
    if not columns:
        if start and header.line == records[start - 1].line + 1:
            _check_title(records[0], header, could_be_prose=is_spaced or not data)
        _check_header(header, data[:100])
    rows = [(record.line, _row(list(columns or names), record)) for record in data]
    return Table(rows, has_title=start > 0)


def _titles(records: list[Record]) -> int:
    """How many rows with only a first cell stand above the first wider one."""
    top = enumerate(records[: _MOST_TITLES + 1])
    return next((index for index, record in top if len(_names(record)) > 1), 0)


def _names(header: Record) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    return names


def _check_title(title: Record, header: Record, *, could_be_prose: bool) -> None:
    """A title with no blank row below it could be the header of a single column."""
    is_padded = len(title.cells) > 1
    could_be_column = not is_padded and (could_be_prose or len(title.cells[0].split()) == 1)
    if could_be_column or not all(map(_NAME.fullmatch, filter(None, _names(header)))):
        raise BadData(
            f"it has {len(header.cells)} cells and line {title.line} has one, which could be a "
            "title or the header. Delete a title, or quote a value that holds the delimiter.",
            header.line,
        )


def _check_header(header: Record, data: list[Record]) -> None:
    """Refuses a first row that is like those below it. pandas may number or omit a name."""
    names = _names(header)
    has_sentence = any(len(name.split()) > 3 or len(name) > 40 for name in names)
    is_numbered = len(names) > 1 and names == [str(number) for number in range(len(names))]
    columns = zip(*(record.cells for record in data), strict=False)
    for name, below in zip(names, () if is_numbered else columns, strict=False):
        is_alike = any(
            kind.fullmatch(name) and sum(bool(kind.fullmatch(c)) for c in below) > len(below) / 2
            for kind in ((*_VALUES, _CHOICE) if has_sentence else _VALUES)
        )
        if is_alike or (name and has_sentence and name in below):
            raise BadData(
                f"the first row looks like data, not a header: {name[:60]!r} is like the cells "
                "below it. Name the columns with columns=[...].",
                header.line,
            )
    [(name, count)] = Counter(names).most_common(1)
    if count > 1:
        what = f"are named {name!r}" if name else "have no name"
        mend = "Give each a name of its own, or use columns=[...] if the file has no header."
        raise BadData(f"{count} columns {what}. {mend}", header.line)


def _row(names: list[str], record: Record) -> dict[str, str]:
    cells = record.cells
    if len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
        raise BadData(
            f"the header names {len(names)} columns and this row has {len(cells)}. Give each "
            "row every column, and quote a value that holds the delimiter or a line break.",
            record.line,
        )
    if len(names) > 1 and cells == names:
        raise BadData("this row repeats the header, as in joined files. Delete it.", record.line)
    return dict(zip(names, cells, strict=False))
