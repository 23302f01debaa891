"""Tells a table's header and data from what people put around them."""

import re
from collections import Counter
from typing import NamedTuple

from evalyard.datasets.files import BadData

MAX_TITLE_ROWS = 10
_NAME = re.compile(r"[^\W\d][^!?\n]{0,63}(?<!\.)")
_NUMBER = re.compile(r"[-+]?\d[\d.,\s]*")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


class Record(NamedTuple):
    line: int
    cells: list[str]

    def filled(self) -> dict[int, str]:
        """The cells that are not blank, by column."""
        return {column: cell.strip() for column, cell in enumerate(self.cells) if cell.strip()}


def title_length(records: list[Record]) -> int:
    """How many rows with only a first cell stand above the first wider one."""
    top = enumerate(records[: MAX_TITLE_ROWS + 1])
    return next((index for index, record in top if max(record.filled()) > 0), 0)


def named_rows(records: list[Record], is_spaced: bool) -> list[tuple[int, dict[str, str]]]:
    """Each row of data with its line. `is_spaced` says that a space follows each delimiter."""
    if not records:
        return []
    start = title_length(records)
    header, data = records[start], records[start + 1 :]
    if start and header.line == records[start - 1].line + 1:
        _check_title(records[0], header, could_be_prose=is_spaced or not data)
    names = _names(header)
    rows = [(record.line, _row(names, record)) for record in data]
    if len(data) > 2:
        _check_units(data, len(names))
        _check_total(data[-1], len(names))
    return rows


def _check_title(title: Record, header: Record, *, could_be_prose: bool) -> None:
    """A title with no blank row below it could be the header of a single column."""
    is_padded = len(title.cells) > 1
    could_be_column = not is_padded and (could_be_prose or len(title.cells[0].split()) == 1)
    if could_be_column or not all(map(_NAME.fullmatch, header.filled().values())):
        raise BadData(
            f"it has {len(header.cells)} cells and line {title.line} has one, which could be a "
            "title or the header. Delete a title, or quote a value that holds the delimiter.",
            header.line,
        )


def _check_units(data: list[Record], width: int) -> None:
    def is_unit(column: int, cell: str) -> bool:
        below = (record.cells[column].strip() for record in data[1:])
        return not _NUMBER.fullmatch(cell) and all(map(_NUMBER.fullmatch, below))

    filled = data[0].filled()
    if len(filled) < width and all(is_unit(column, cell) for column, cell in filled.items()):
        mend = "Delete it, or move it down if it is data."
        raise BadData(f"this looks like a row of units, not of data. {mend}", data[0].line)


def _check_total(last: Record, width: int) -> None:
    label, *sums = last.filled().values()
    is_sparse = 0 < len(sums) < width - 1
    if is_sparse and _TOTAL.fullmatch(label) and all(map(_NUMBER.fullmatch, sums)):
        mend = "Delete it, or move it up if it is data."
        raise BadData(f"this looks like a row of totals, not of data. {mend}", last.line)


def _names(header: Record) -> list[str]:
    """One column may lack a name, as the index that pandas writes does."""
    names = [cell.strip() for cell in header.cells[: max(header.filled()) + 1]]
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
    if len(names) > 1 and cells == names:
        raise BadData("this row repeats the header, as in joined files. Delete it.", record.line)
    return dict(zip(names, cells, strict=False))
