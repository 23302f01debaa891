"""A run's summary as text. Every figure comes from the summary; this only words it."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import TextIO

from evalyard.model.summary import EvalSummary, ExperimentSummary
from evalyard.runtime.terminal import spelt_out


def tally(experiment: ExperimentSummary) -> str:
    """Such as `8 passed, 1 failed, 0 errored`: those three always, and the others if any."""
    return ", ".join(
        f"{count} {verdict}"
        for verdict, count in experiment.verdict_counts.items()
        if count or verdict in ("passed", "failed", "errored")
    )


def expense(experiment: ExperimentSummary) -> str:
    """The time and the cost, as far as they are known."""
    parts = [] if experiment.duration_s is None else [duration(experiment.duration_s)]
    if experiment.cost_usd is not None:
        parts.append(f"{'at least ' if experiment.cost_partial else ''}${experiment.cost_usd:.4f}")
    return ", ".join(parts)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"


def remarks(experiment: ExperimentSummary) -> Iterator[str]:
    """Why it ended early if it did, the summary's sentences, and the soft scores."""
    run = experiment.run
    if run.status != "completed":
        yield f"Status: {run.status}. {run.stop_message or ''}".rstrip()
    yield from experiment.sentences
    scores = [
        f"{name} {score.mean:.2f} (of {score.count})"
        for name, score in experiment.soft_scores.items()
    ]
    if scores:
        more = f" and {len(scores) - 10} more" if len(scores) > 10 else ""
        yield f"Mean soft scores: {', '.join(scores[:10])}{more}."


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
    """The evals that fail the run, in discovery order."""
    return [one for one in experiment.verdicts if one.verdict not in ("passed", "skipped")]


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
