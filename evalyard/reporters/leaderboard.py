"""The ranked table and what it comes to, for the terminal, Markdown and notebooks."""

from collections import defaultdict
from collections.abc import Iterator

from evalyard.model.leaderboard import Leaderboard, LeaderboardRow, RaceResult
from evalyard.model.scores import PASS_RATE
from evalyard.model.summary import ExperimentSummary, RunSummary
from evalyard.reporters.score_tables import Table, as_text, tidy
from evalyard.results.analysis.wording import amount, chance, counted, name_some, percent, span
from evalyard.runtime.terminal import spelt_out

_ROWS_LISTED = 40


def in_full(summary: RunSummary) -> list[ExperimentSummary]:
    """The experiments that need a summary of their own. For most cells, their row says enough."""
    if summary.leaderboard is None:
        return list(summary.experiments)
    return [one for one in summary.experiments if not one.run.settings.sweep or _has_news(one)]


def _has_news(cell: ExperimentSummary) -> bool:
    run = cell.run
    if run.status == "eliminated":
        return False
    missed = any(bound.status not in ("met", "unchecked") for bound in cell.bounds)
    fell = run.findings and (run.findings.regressed or run.findings.suite_dropped)
    return bool(missed or fell or (run.base and not run.base.ok))


def table(board: Leaderboard, limit: int | None = _ROWS_LISTED) -> Table:
    """Columns that would be empty, or the same in every row, are left out."""
    is_rate = _is_rate(board)
    uneven = len({row.evals for row in board.rows}) > 1
    quality = "pass rate" if board.metric == PASS_RATE else board.metric
    rows = [["#", "experiment", quality, "95% interval", "evals", "vs best", "cost", "latency", ""]]
    for place, row in enumerate(board.rows[:limit], 1):
        value = interval = ""
        if row.value is not None and is_rate:
            value, interval = percent(row.value), " to ".join(percent(x or 0) for x in row.ci95)
        elif row.value is not None:
            value, interval = amount(row.value), span(row.ci95)
        rows.append(
            [
                "-" if row.value is None else str(place),
                row.experiment,
                value,
                interval,
                str(row.evals) if uneven else "",
                _difference(board, row) if uneven and place > 1 else "",
                "" if row.cost_usd is None else _dollars(row.cost_usd),
                "" if row.latency_s is None else _seconds(row.latency_s),
                ", ".join(_marks(row, first=place == 1)),
            ]
        )
    return tidy(rows)


def sentences(summary: RunSummary) -> Iterator[str]:
    """What the table's marks mean, what went wrong, and the conclusion."""
    board = summary.leaderboard
    if board is None:
        return
    legend = ["Cost is the mean for an attempt, and latency the median."]
    if any(row.tied_with_best for row in board.rows[1:]):
        legend.append("tied: cannot be told from the best.")
    if any(row.on_frontier for row in board.rows):
        legend.append("frontier: no other beats it on both quality and cost.")
    if len({row.evals for row in board.rows}) > 1:
        legend.append("vs best: on the evals that both ran.")
    yield " ".join(legend)
    yield from _troubles(summary)
    if board.race:
        yield from _race(board, board.race)
    elif board.rows[0].value is not None:
        yield _conclusion(board)
    costs = [one.cost_usd for one in summary.experiments if one.cost_usd is not None]
    if costs:
        whole = all(
            one.cost_usd is not None and not one.cost_partial for one in summary.experiments
        )
        yield f"The run cost {'' if whole else 'at least '}${sum(costs):.4f}."


def render(summary: RunSummary, limit: int | None = _ROWS_LISTED) -> tuple[str, str]:
    """The table, which must not be wrapped, and the sentences under it."""
    assert summary.leaderboard is not None
    lines = as_text(table(summary.leaderboard, limit))
    if limit and (more := len(summary.leaderboard.rows) - limit) > 0:
        lines.append(f"  and {more} more: evalyard report {summary.run_id}")
    return "\n".join(lines), spelt_out("\n".join(sentences(summary)))


def _troubles(summary: RunSummary) -> Iterator[str]:
    cells = [one for one in summary.experiments if one.run.settings.sweep]
    stopped = defaultdict(list)
    for cell in cells:
        if cell.run.status not in ("completed", "eliminated"):
            stopped[f"{cell.run.status}. {cell.run.stop_message or ''}".rstrip()].append(cell)
    for status, alike in stopped.items():
        which = "every cell" if alike == cells else name_some([one.experiment for one in alike])
        yield f"Status of {which}: {status}"
    if errored := [f"{c.experiment} ({c.attempts.errored})" for c in cells if c.attempts.errored]:
        yield f"Errored attempts: {name_some(errored)}."
    if reused := [one.experiment for one in summary.experiments if one.run.reused]:
        yield f"Not ranked, as passes were reused: {name_some(reused)}. --force runs them all."


def _conclusion(board: Leaderboard) -> str:
    best, *others = board.rows
    if tied := sum(row.tied_with_best for row in others):
        return f"No clear best: {best.experiment} leads, but {tied} more cannot be told from it."
    if any(row.difference is None or row.status == "eliminated" for row in others):
        return f"{best.experiment} leads, but not all the others could be compared with it."
    return f"Best: {best.experiment}, ahead of all the others by more than chance explains."


def _race(board: Leaderboard, race: RaceResult) -> Iterator[str]:
    if race.winner is None:
        if all(row.value is None for row in board.rows):
            yield f"No winner: no attempt recorded {board.metric}."
        else:
            yield "No winner yet: some cells lack results. `evalyard run --resume` goes on."
        return
    rival = next(row for row in board.rows if row.experiment == race.runner_up)
    gap = _difference(board, rival).lstrip("+-") + " points" * _is_rate(board)
    test = f"{counted(rival.evals, 'eval')}, p {chance(rival.p_value or 0)}"
    if race.clear:
        yield f"Winner: {race.winner}, clearly. It beat {race.runner_up} by {gap} ({test})."
    else:
        yield (
            f"Winner: {race.winner}, but too close to call. Its lead of {gap} over "
            f"{race.runner_up} may be chance ({test})."
        )
    spared = race.planned_attempts - race.attempts
    money = "" if race.saved_usd is None else f" and about {_dollars(race.saved_usd)}"
    share = f"{spared / race.planned_attempts:.0%}"
    yield f"The race saved {spared:,} of {race.planned_attempts:,} attempts ({share}){money}."


def _marks(row: LeaderboardRow, *, first: bool) -> Iterator[str]:
    if row.tied_with_best:
        yield "best" if first else "tied"
    if row.status != "completed":
        yield row.status
    if row.on_frontier:
        yield "frontier"


def _is_rate(board: Leaderboard) -> bool:
    return board.metric == PASS_RATE or board.metric.startswith("pass@")


def _difference(board: Leaderboard, row: LeaderboardRow) -> str:
    if row.difference is None:
        return ""
    return f"{100 * row.difference:+.1f}" if _is_rate(board) else amount(row.difference, "+")


def _seconds(latency: float) -> str:
    if latency < 0.001:
        return "<0.001 s"
    return f"{latency:.3g} s" if latency < 100 else f"{latency:,.0f} s"


def _dollars(cost: float) -> str:
    """With two digits that count, however little it is."""
    for decimals in range(2, 8):
        if cost >= 10 ** (1 - decimals):
            break
    return f"${cost:,.{decimals if cost else 2}f}"
