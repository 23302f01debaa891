"""A run's summary as text. Every figure comes from the summary; this only words it."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import TextIO

from evalyard.model.summary import EvalSummary, ExperimentSummary
from evalyard.results.analysis.wording import amount, counted, name_some, span
from evalyard.runtime.terminal import spelt_out


def tally(experiment: ExperimentSummary) -> str:
    """Such as `8 passed, 1 failed, 0 errored`: those three always, and the others if any."""
    if experiment.run.bisection:
        return f"bisect of {experiment.run.bisection.eval_id}"
    counts = [
        f"{count} {verdict}"
        for verdict, count in experiment.verdict_counts.items()
        if count or verdict in ("passed", "failed", "errored")
    ]
    if experiment.known_failures:
        counts.insert(1, counted(experiment.known_failures, "known failure"))
    return ", ".join(counts)


def expense(experiment: ExperimentSummary) -> str:
    """The time and the cost, as far as they are known."""
    parts = [] if experiment.duration_s is None else [duration(experiment.duration_s)]
    if experiment.cost_usd is not None:
        parts.append(f"{'at least ' if experiment.cost_partial else ''}${experiment.cost_usd:.4f}")
    return ", ".join(parts)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"


def remarks(experiment: ExperimentSummary, *, scores: bool = True) -> Iterator[str]:
    """Why it ended early if it did, the summary's sentences, and the means of its `scores`."""
    run = experiment.run
    if run.status != "completed":
        yield f"Status: {run.status}. {run.stop_message or ''}".rstrip()
    yield from experiment.sentences
    means = [
        f"{name} {amount(one.value)} ({span(one.ci95)})"
        for name, one in experiment.scores.items()
        if one.kind != "resource"
    ]
    if scores and means:
        yield f"Mean scores, with 95% intervals: {name_some(means)}."


def attempts_of(verdict: EvalSummary) -> str:
    """Such as `2 passed, 1 failed, excused`."""
    counts = verdict.model_dump(include={"passed", "failed", "errored", "skipped", "unfinished"})
    marks = {
        "scored only": verdict.scored_only,
        "excused": verdict.excused,
        "cached": verdict.cached,
    }
    parts = [f"{count} {outcome}" for outcome, count in counts.items() if count]
    return ", ".join(parts + [mark for mark, applies in marks.items() if applies])


def troubled(experiment: ExperimentSummary) -> list[EvalSummary]:
    """The evals that neither passed nor were skipped, in discovery order, but regressions first."""
    failing = [one for one in experiment.verdicts if one.verdict not in ("passed", "skipped")]
    regressed = set(experiment.regressed)
    return sorted(failing, key=lambda one: one.eval_id not in regressed)


def render(experiment: ExperimentSummary, listed: Sequence[EvalSummary], limit: int) -> str:
    """The counts, up to `limit` of the `listed` evals, and the remarks."""
    spent = expense(experiment)
    lines = [f"{experiment.experiment}: {tally(experiment)}" + (f" ({spent})" if spent else "")]
    lines += [f"  {one.verdict:<10} {one.eval_id}  ({attempts_of(one)})" for one in listed[:limit]]
    if len(listed) > limit:
        more = len(listed) - limit
        lines.append(f"  and {more} more: evalyard show {experiment.run.run_id}")
    lines += [f"  {remark}" for remark in remarks(experiment)]
    return spelt_out("\n".join(lines))


def fit(text: str, stream: TextIO) -> str:
    """For a terminal, breaks long lines between words, so that each id stays whole."""
    if not stream.isatty():
        return text
    wrapper = textwrap.TextWrapper(
        shutil.get_terminal_size().columns,
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(map(wrapper.fill, text.split("\n")))
