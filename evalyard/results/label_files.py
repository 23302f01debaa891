"""A sample of judged assertions as a CSV file to fill in, and that file read back."""

import csv
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evalyard.datasets.files import BadData, read_text, reading
from evalyard.datasets.tables import parse_table, read_workbook
from evalyard.model.errors import UsageError
from evalyard.model.evidence import Judgement, Material
from evalyard.results.analysis.judged import Judged, judged_in, judgements_of, question_of
from evalyard.results.store.labels import samples, save_labels, save_sample
from evalyard.results.store.reader import Results
from evalyard.runtime.spreadsheets import as_cell
from evalyard.runtime.terminal import spelt_out
from evalyard.scoring.display import show

COLUMNS = ("label_id", "eval_id", "attempt", "judge", "question", "material", "passed", "run")
_LONGEST_CELL = 32_000
"""In the UTF-16 units that Excel counts. It breaks a row at a cell of more than 32,767."""
# Spreadsheets write TRUE and FALSE in the user's language.
_YES = "yes y 1 true t pass passed ✓ ✔ wahr vrai verdadero verdadeiro vero waar истина 是"
_NO = "no n 0 false f fail failed ✗ ✘ falsch faux falso onwaar ложь 否"
_ANSWERS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)


def write_sample(
    results: Results, judged: Sequence[Judged], size: int, file: Path, seed: int | None = None
) -> int:
    """Draws among those without a random label, and says how many it drew."""
    unlabelled = [one for one in judged if not one.random]
    if not unlabelled:
        raise UsageError("Every judged assertion has a label. `evalyard judges` has the result.")
    drawn = random.Random(seed).sample(unlabelled, min(size, len(unlabelled)))
    rows = map(_row, drawn, judgements_of(results, drawn))
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # Excel reads UTF-8 only after a byte order mark.
        with file.open("x", encoding="utf-8-sig", newline="") as out:
            csv.writer(out).writerow(COLUMNS)
            csv.writer(out, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in rows)
    except FileExistsError:
        raise UsageError(f"--out: {file} exists, and may hold labels. Name a new file.") from None
    except OSError as error:
        raise UsageError(f"--out: cannot write {file}: {error.strerror}.") from None
    save_sample(results.store, drawn[0].run_id, [one.label_id for one in drawn])
    return len(drawn)


def _row(one: Judged, judgement: Judgement) -> tuple[str, ...]:
    asked = (question_of(judgement), _material(judgement.material))
    return (one.label_id, one.eval_id, str(one.attempt), one.judge, *asked, "", one.run_id)


def _material(material: Material) -> str:
    parts = [material.text]
    if material.context and not material.is_conversation:
        parts = [material.context, f"To be judged:\n{material.text}"]
    if material.files:
        parts.insert(0, "[It has attachments, which `evalyard view` shows.]")
    return "\n\n".join(parts)


def _cell(text: str) -> str:
    text = spelt_out(text)
    units = text.encode("utf-16-le")
    if len(units) > 2 * _LONGEST_CELL:
        start = units[: 2 * _LONGEST_CELL].decode("utf-16-le", errors="ignore")
        text = f"[Too long for a cell, and cut. `evalyard view` has all of it.]\n{start}"
    return as_cell(text)


@dataclass
class Imported:
    """What came of a file's rows."""

    stored: int = 0
    random: int = 0
    blank: int = 0
    problems: list[str] = field(default_factory=list)


class _UnusableRow(Exception):
    pass


def read_labels(results: Results, file: Path, run_id: str, experiment: str | None) -> Imported:
    """Stores every usable row. `run_id` and `experiment` are for rows that do not say."""
    imported, finder = Imported(), _Finder(results, run_id, experiment)
    given: dict[Judged, dict[int, bool]] = defaultdict(dict)
    problems: dict[int, str] = {}
    for line, row in _rows(file):
        if not row["passed"]:
            imported.blank += 1
            continue
        try:
            passed = _answer(row["passed"])
            given[finder.find(row)][line] = passed
        except _UnusableRow as problem:
            problems[line] = f"({show(row.get('eval_id', ''))}): {problem}"
    by_run: dict[str, dict[Judged, bool]] = defaultdict(dict)
    for one, lines in given.items():
        if len(set(lines.values())) == 1:
            by_run[one.run_id][one] = all(lines.values())
        else:
            clash = f"lines {', '.join(map(str, lines))} give it different labels"
            problems |= dict.fromkeys(lines, f"({show(one.eval_id)}): {clash}")
    for run, answers in by_run.items():
        drawn = _drawn_at_random(results, run, finder.judged(run), answers)
        labels = [
            one.labelled(passed, random=one.label_id in drawn) for one, passed in answers.items()
        ]
        save_labels(results.store, labels)
        imported.stored += len(labels)
        imported.random += sum(label.random for label in labels)
    imported.problems = [f"{file}, line {line} {problems[line]}." for line in sorted(problems)]
    return imported


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    with reading(path.absolute()) as file:
        if file.suffix.lower() == ".xlsx":
            table = read_workbook(file, None, None)
        else:
            # The cells that count are ASCII, so a spreadsheet's own code page does no harm.
            table = parse_table(read_text(file, errors="replace"), ",", None, None)
        rows = [
            (line, {_column(name): cell.strip() for name, cell in row.items()})
            for line, row in table.rows
        ]
        if not rows:
            raise BadData("it has no rows.")
        found = rows[0][1].keys()
        if "passed" not in found or not found & {"label_id", "eval_id"}:
            raise BadData(
                "it needs the column passed, and label_id or eval_id. "
                f"It has {show(', '.join(found))}."
            )
        return rows


def _column(name: str) -> str:
    return "_".join(name.strip("\ufeff").lower().replace("-", " ").split())


def _answer(cell: str) -> bool:
    word = cell.casefold().lstrip("'").rstrip(".")
    with suppress(ValueError):
        word = f"{float(word.replace(',', '.')):g}"
    if word not in _ANSWERS:
        raise _UnusableRow(f"passed is {show(cell)}. Write yes or no")
    return _ANSWERS[word]


class _Finder:
    """Finds the assertion that a row means, and holds each run's for the next row."""

    def __init__(self, results: Results, run_id: str, experiment: str | None) -> None:
        self._results = results
        self._run_id = run_id
        self._experiment = experiment
        self._run_ids = set(results.run_ids())
        self._runs: dict[str, dict[str, Judged]] = {}
        self._by_eval: dict[tuple[str, str], list[Judged]] = defaultdict(list)

    def judged(self, run_id: str) -> Mapping[str, Judged]:
        if run_id not in self._runs:
            self._runs[run_id] = {one.label_id: one for one in judged_in(self._results, run_id)}
            for one in self._runs[run_id].values():
                self._by_eval[run_id, one.eval_id].append(one)
        return self._runs[run_id]

    def find(self, row: Mapping[str, str]) -> Judged:
        run_id = row.get("run") or self._run_id
        if run_id not in self._run_ids:
            raise _UnusableRow(f"the store has no run {show(run_id)}")
        judged = self.judged(run_id)
        if label_id := row.get("label_id"):
            if label_id not in judged:
                raise _UnusableRow(f"run {run_id} has nothing with the label_id {show(label_id)}")
            one = judged[label_id]
            if not _fits(one, row):
                raise _UnusableRow(
                    f"its label_id is that of {one.eval_id}, attempt {one.attempt}, but its "
                    "eval_id or attempt says otherwise"
                )
            return one
        eval_id, experiment = row.get("eval_id", ""), row.get("experiment") or self._experiment
        found = [
            one
            for one in self._by_eval[run_id, eval_id] or self._by_eval[run_id, eval_id[1:]]
            if _fits(one, row)
            and experiment in (None, one.experiment)
            and _is_cell_of(one.judge, row.get("judge", ""))
        ]
        if not found:
            raise _UnusableRow(f"run {run_id} has no such judged assertion")
        if len(found) > 1:
            raise _UnusableRow(
                f"{len(found)} judged assertions fit it. Tell them apart by the column attempt, "
                "judge or experiment"
            )
        return found[0]


def _fits(one: Judged, row: Mapping[str, str]) -> bool:
    return _is_cell_of(one.eval_id, row.get("eval_id", "")) and _is_cell_of(
        str(one.attempt), row.get("attempt", "")
    )


def _is_cell_of(text: str, cell: str) -> bool:
    """Whether a spreadsheet may have saved the text as this cell. A blank one fits any."""
    if cell in ("", text.strip(), _cell(text).strip()):
        return True
    if not text.isascii():  # A code page loses such letters.
        return "\ufffd" in cell or "?" in cell
    try:
        return float(cell.replace(",", ".")) == float(text)
    except ValueError:
        return False


def _drawn_at_random(
    results: Results, run_id: str, judged: Mapping[str, Judged], new: Mapping[Judged, bool]
) -> set[str]:
    """Of each sample, the longest start that is at least half labelled.

    A few rows that are picked out of a large sample are no random sample themselves.
    """
    labelled = {one.label_id for one in new}
    labelled.update(one.label_id for one in judged.values() if one.label is not None)
    drawn: set[str] = set()
    for sample in samples(results.store, run_id):
        filled = end = 0
        for length, label_id in enumerate(sample, start=1):
            filled += label_id in labelled
            if 2 * filled >= length:
                end = length
        drawn.update(sample[:end])
    return drawn
