"""A run's summary for a pull request, a CI summary or a Prefect artifact."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice

from evalyard.model.attempt import AttemptResult
from evalyard.model.summary import ExperimentSummary, RunSummary
from evalyard.reporters import failure, leaderboard, overview, score_tables
from evalyard.reporters.files import FileReporter, failures_in
from evalyard.results.analysis.wording import base_sentences, score_sentences
from evalyard.runtime.secrets import clip
from evalyard.runtime.terminal import spelt_out

_EVALS_LISTED = 30
_FAILURES_DESCRIBED = 10
_GRAVITY = ("worse", "inconclusive", "same code", "no regression")
_HEADLINES = {0: "passed", 130: "interrupted"}
# Markup, a `_` that is not inside a word, and what would make a bare address a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


class Markdown(FileReporter):
    """Writes the summary, and one failure in full of each of the first evals that have any.

    Args:
        path: The file. A relative path starts at the project root, and missing folders are made.
    """

    def render(self, summary: RunSummary) -> str:
        return report(summary, self._store)


def report(summary: RunSummary, store: str | None) -> str:
    """The summary, and then the first failures as the store has them."""
    in_full = leaderboard.in_full(summary)
    failures = [result for one in in_full for result in _one_of_each(one, store)]
    reasons = {(one.experiment, one.eval_id): failure.reason(one) for one in failures}
    described = map(failure.describe, islice(failures, _FAILURES_DESCRIBED))
    blocks = [_fenced(clip(text, 3000)) for text in described]
    heading = ["### First failures\n"] if blocks else []
    return "\n".join([render(summary, reasons), *heading, *blocks])


def _one_of_each(experiment: ExperimentSummary, store: str | None) -> list[AttemptResult]:
    ids = [one.eval_id for one in overview.troubled(experiment)[:_FAILURES_DESCRIBED]]
    found = reversed(failures_in(store, experiment, ids))
    first = {result.eval_id: result for result in found if result.outcome != "skipped"}
    return [first[eval_id] for eval_id in ids if eval_id in first]


def render(summary: RunSummary, reasons: Mapping[tuple[str, str], str] | None = None) -> str:
    """`reasons` says why evals failed, by experiment and eval id."""
    headline = _HEADLINES.get(summary.exit_code, "failed")
    blocks = [f"## Evalyard run {_text(summary.run_id)}: {headline}"]
    if bases := [one.run.base for one in summary.experiments if one.run.base]:
        gravest = min(bases, key=lambda base: _GRAVITY.index(base.verdict))
        blocks = [f"## Evalyard {headline}: {_text(base_sentences(gravest)[0])}"]
        for experiment in summary.experiments:
            blocks += _regressions(experiment, reasons or {}, named=len(summary.experiments) > 1)
    for experiment in leaderboard.in_full(summary):
        blocks += _section(experiment)
    if summary.leaderboard:
        blocks += ["### Ranking", _table(leaderboard.table(summary.leaderboard, None))]
        blocks += map(_text, leaderboard.sentences(summary))
    return "\n\n".join(blocks) + "\n"


def _regressions(
    experiment: ExperimentSummary, reasons: Mapping[tuple[str, str], str], *, named: bool
) -> Iterator[str]:
    """What got worse than on the base, and why."""
    if (base := experiment.run.base) is None or base.verdict != "worse":
        return
    if named:
        yield f"**{_text(experiment.experiment)}**"
    rows = [
        [
            one.eval_id,
            "{} of {}".format(*one.base),
            "{} of {}".format(*one.head),
            clip(reasons.get((experiment.experiment, one.eval_id), ""), 300),
        ]
        for one in base.evals
        if one.kind == "regressed"
    ]
    if rows:
        yield _table(
            [["regressed", "passes on the base", "passes here", "why"], *rows[:_EVALS_LISTED]]
        )
    fallen = {name: one for name, one in base.scores.items() if one.verdict == "worse"}
    yield from map(_text, score_sentences(fallen))


def _section(experiment: ExperimentSummary) -> Iterator[str]:
    yield f"### {_text(experiment.experiment)}"
    spent = overview.expense(experiment)
    yield f"**{overview.tally(experiment)}**" + (f" ({spent})" if spent else "")
    yield "\n".join(f"- {_text(remark)}" for remark in overview.remarks(experiment, scores=False))
    if scores := score_tables.scores(experiment):
        yield _table(scores)
    if troubled := overview.troubled(experiment):
        listed = troubled[:_EVALS_LISTED]
        rows = ([one.eval_id, one.verdict, overview.attempts_of(one)] for one in listed)
        yield _table([["eval", "verdict", "attempts"], *rows])
    if len(troubled) > _EVALS_LISTED:
        yield f"And {len(troubled) - _EVALS_LISTED} more: `evalyard show {experiment.run.run_id}`."


def _table(table: score_tables.Table) -> str:
    heading, *rows = table
    lines = [f"| {' | '.join(map(_text, row))} |" for row in (map(str.capitalize, heading), *rows)]
    lines.insert(1, "|---" * len(heading) + "|")
    return "\n".join(lines)


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(spelt_out(text).split()))


def _fenced(text: str) -> str:
    """A code block whose fence is longer than any run of backticks in the text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}\n"
