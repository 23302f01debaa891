"""`evalyard judges`."""

import sys
from collections.abc import Iterator

from evalyard.cli.options import JsonOption, ProjectOption, RunArgument, reserve_stdout
from evalyard.model.errors import UsageError
from evalyard.model.labels import Agreement, JudgesSummary, JudgeSummary
from evalyard.project.loading import load_project
from evalyard.reporters.overview import fit
from evalyard.results.analysis.agreement import stored_rationales, summarise_judges
from evalyard.results.analysis.judged import choose_judged
from evalyard.results.analysis.wording import NAMED, percent
from evalyard.results.store.reader import Results
from evalyard.results.store.references import locate
from evalyard.runtime.terminal import printable
from evalyard.scoring.display import plural, show


def command(
    run: RunArgument = "latest",
    /,
    *,
    judge: str | None = None,
    experiment: str | None = None,
    retry: bool = False,
    model: str | None = None,
    criteria: str | None = None,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Check each judge against the labels, and correct its pass rate.

    Parameters
    ----------
    judge
        Only the judge of this name.
    experiment
        Only this experiment of the run.
    retry
        Ask today's judge about the labelled material. No agent runs, and nothing is stored.
    model
        With --retry, ask this model.
    criteria
        With --retry and --judge, ask with these criteria.
    """
    if (model or criteria) and not retry:
        raise UsageError("--model and --criteria change what --retry asks, so they need it.")
    if criteria and not judge:
        raise UsageError("--criteria are those of one judge. Name it with --judge.")
    out = reserve_stdout() if as_json else sys.stdout
    loaded = load_project(project)
    with Results(loaded) as results:
        run_id, experiment = locate(results, run, experiment)
        judged = choose_judged(results, run_id, experiment, judge)
        if retry:
            from evalyard.flows.rejudging import Changes, rejudge

            summary = rejudge(loaded, results, judged, Changes(model, criteria))
        else:
            judges = summarise_judges(judged, stored_rationales(results, judged))
            summary = JudgesSummary(run_id=run_id, judges=judges)
    if as_json:
        print(summary.model_dump_json(ensure_ascii=True), file=out, flush=True)
    else:
        print(fit(printable("\n".join(_lines(summary))), out))
    return 1 if summary.unavailable else 0


def _lines(summary: JudgesSummary) -> Iterator[str]:
    yield f"Run {summary.run_id}"
    for judge in summary.judges:
        yield f"\n{judge.name}, in {judge.experiment}"
        yield from (f"  {label:<15} {text}" for label, text in _figures(judge))
        for one in judge.disagreements[:NAMED]:
            kind = "false pass" if one.judge_passed else "false failure"
            yield f"  {kind}: {one.eval_id}, attempt {one.attempt}: {show(one.rationale, 160)}"
        if len(judge.disagreements) > NAMED:
            yield f"  and {len(judge.disagreements) - NAMED:,} more, which --json lists"
    yield from (f"\n{note}" for note in summary.notes)
    if summary.cost_usd is not None:
        yield f"\nThis cost ${summary.cost_usd:.4f}."
    if not any(judge.labels for judge in summary.judges) and not summary.unavailable:
        yield "\nThere are no labels yet. Give some in `evalyard view`, or with `evalyard label`."


def _figures(judge: JudgeSummary) -> Iterator[tuple[str, str]]:
    if judge.judged_rate is not None:
        yield "judged rate", f"{percent(judge.judged_rate)} of {plural(judge.judged, 'grade')}"
    if judge.corrected_rate is not None and judge.ci95:
        interval = " to ".join(map(percent, judge.ci95))
        labels = plural(judge.random_labels, "random label")
        yield (
            "corrected rate",
            f"{percent(judge.corrected_rate)} (95% interval {interval}; {labels})",
        )
    elif judge.labels and not judge.before:
        yield "corrected rate", "none: it takes labels that were drawn at random"
    yield "labels", f"{judge.labels:,}"
    if not judge.labels:
        return
    before = _agreement(judge.before) if judge.before else {}
    for label, text in _agreement(judge).items():
        yield label, f"{text} (was {before[label]})" if before else text


def _agreement(found: Agreement) -> dict[str, str]:
    return {
        "agreement": percent(found.agreement or 0),
        "kappa": "undefined" if found.kappa is None else f"{found.kappa:.2f}",
        "false passes": f"{found.false_passes:,}",
        "false failures": f"{found.false_failures:,}",
    }
