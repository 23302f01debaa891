"""Scores and groups as tables, for the terminal and for Markdown."""

from collections.abc import Mapping, Sequence

from evalyard.model.comparison import Comparison
from evalyard.model.scores import COST, ScoreChange, ScoreSummary
from evalyard.model.summary import ExperimentSummary
from evalyard.results.analysis.wording import amount, chance, percent, span
from evalyard.runtime.terminal import spelt_out

Table = list[list[str]]
"""Its first row is the heading. It is empty if there is nothing to show."""

_SCORES_LISTED = 30
_SCORE_COLUMNS = 4
_BARS = "▁▂▃▄▅▆▇█"


def scores(summary: ExperimentSummary) -> Table:
    """Each score with its interval, its change from the previous run or base, and its trend."""
    changes = summary.change.scores if summary.change else {}
    heading = "since the previous run"
    if summary.run.base:
        changes, heading = summary.run.base.scores, "against the base"
    table = [["score", "value", "95% interval", "evals", heading, "trend"]]
    for name in _listed(summary.scores, changes):
        one, change = summary.scores[name], changes.get(name)
        since = ""
        if change:
            since = (
                f"{amount(change.difference, '+')}, p {chance(change.p_value)}: {change.verdict}"
            )
        value = [amount(one.value), span(one.ci95), str(one.evals)]
        table.append([name, *value, since, _trend(one.trend)])
    return tidy(table)


def changes(comparison: Comparison) -> Table:
    table = [["score", "A", "B", "change", "95% interval", "p", "evals", "verdict", "trend"]]
    for name in _listed(comparison.scores, comparison.scores):
        one = comparison.scores[name]
        values = [amount(one.a), amount(one.b), amount(one.difference, "+"), span(one.ci95, "+")]
        test = [chance(one.p_value).removeprefix("= "), str(one.paired), one.verdict]
        table.append([name, *values, *test, _trend(one.trend)])
    return tidy(table)


def groups(summary: ExperimentSummary) -> Table:
    names = _columns(summary.scores)
    table = [[summary.by or "", "evals", "pass rate", "95% interval", *names]]
    for label, group in summary.groups.items():
        rate = next(iter(group.pass_at_k.values()), None)
        interval = " to ".join(map(percent, group.ci95 or ()))
        values = [amount(group.scores[n].value) if n in group.scores else "" for n in names]
        evals = max([group.evals, *(one.evals for one in group.scores.values())])
        table.append([label, str(evals), "" if rate is None else percent(rate), interval, *values])
    return tidy(table)


def group_changes(comparison: Comparison) -> Table:
    names = _columns(comparison.scores)
    table = [[comparison.by or "", "evals", "pass rate", "p", *names, "verdict"]]
    for label, group in comparison.groups.items():
        rates = (side.pass_rate for side in (group.a, group.b))
        moved = " to ".join(percent(rate) for rate in rates if rate is not None)
        p_value = "" if group.p_value is None else chance(group.p_value).removeprefix("= ")
        found = (group.scores.get(name) for name in names)
        values = [f"{amount(one.a)} to {amount(one.b)}" if one else "" for one in found]
        evals = max([group.paired, *(one.paired for one in group.scores.values())])
        table.append([label, str(evals), moved, p_value, *values, group.verdict])
    return tidy(table)


def as_text(*tables: Table) -> list[str]:
    """Indented lines with aligned columns, and a blank line before each table."""
    from rich.cells import cell_len

    lines = []
    for table in filter(None, tables):
        rows = [[" ".join(spelt_out(cell).split()) for cell in row] for row in table]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines.append("")
        for row in rows:
            cells = zip(row, widths, strict=True)
            padded = (cell + " " * (width - cell_len(cell)) for cell, width in cells)
            lines.append(f"  {'  '.join(padded)}".rstrip())
    return lines


def _listed(
    known: Mapping[str, ScoreSummary | ScoreChange], changed: Mapping[str, ScoreChange]
) -> list[str]:
    """The first scores, those that fell before the others, and then cost, tokens and latency."""
    own = [name for name, one in known.items() if one.kind != "resource"]
    own.sort(key=lambda name: name not in changed or changed[name].verdict != "worse")
    return own[:_SCORES_LISTED] + [name for name, one in known.items() if one.kind == "resource"]


def _columns(known: Mapping[str, ScoreSummary | ScoreChange]) -> list[str]:
    names = [name for name, one in known.items() if one.kind != "resource" or name == COST]
    return names[:_SCORE_COLUMNS]


def _trend(values: Sequence[float]) -> str:
    """Bars that start at 0, so that noise looks flat, and the oldest value."""
    if len(values) < 2:
        return ""
    low = min(0, *values)
    height = max(0, *values) - low or 1
    bars = "".join(_BARS[round((value - low) / height * (len(_BARS) - 1))] for value in values)
    return f"{bars} from {amount(values[0])}"


def tidy(table: Table) -> Table:
    """Without the columns that are empty."""
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]
