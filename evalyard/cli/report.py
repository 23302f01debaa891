"""`evalyard report`."""

import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from cyclopts import Parameter

from evalyard.cli.options import ByOption, JsonOption, ProjectOption, RunArgument
from evalyard.model.summary import ExperimentSummary
from evalyard.reporters import leaderboard, score_tables
from evalyard.reporters.overview import fit
from evalyard.results.analysis.summary import summarise
from evalyard.results.analysis.wording import name_some
from evalyard.results.store.reader import open_results
from evalyard.results.store.references import locate
from evalyard.runtime.process import paused_collector
from evalyard.runtime.terminal import printable


def command(
    run: RunArgument = "latest",
    /,
    *,
    experiment: Annotated[str | None, Parameter(help="Only this experiment or group.")] = None,
    by: ByOption = None,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Print a run's pass rates, scores and costs."""
    with open_results(project) as results, paused_collector():
        summary = summarise(results, *locate(results, run, experiment), by=by)
    if as_json:
        print(summary.model_dump_json(ensure_ascii=True))
        return 0
    told = summary.experiments if by else leaderboard.in_full(summary)
    print("\n\n".join(map(_text, told)) or f"Run {summary.run_id}")
    if summary.leaderboard:
        table, sentences = leaderboard.render(summary, None)
        print(f"{table}\n\n{fit(sentences, sys.stdout)}")
    return 0


def _text(summary: ExperimentSummary) -> str:
    tables = score_tables.as_text(score_tables.scores(summary), score_tables.groups(summary))
    return "\n".join([fit(printable("\n".join(_lines(summary))), sys.stdout), *tables])


def _lines(summary: ExperimentSummary) -> Iterator[str]:
    yield f"{summary.experiment}, run {summary.run.run_id} ({summary.run.status})"
    yield from (f"  {sentence}" for sentence in summary.sentences)
    yield ""
    yield from (f"  {label:<15} {text}" for label, text in _figures(summary) if text)


def _figures(summary: ExperimentSummary) -> Iterator[tuple[str, str]]:
    yield "evals", _counted({**summary.verdict_counts, "known failures": summary.known_failures})
    outcomes = summary.attempts.model_dump(exclude={"scored_only", "passed_after_retry"})
    yield "attempts", _counted(outcomes)
    if summary.stderr is not None:
        yield "standard error", f"{summary.stderr:.4f}"
    if len(summary.pass_hat_k) > 1:
        yield "pass@k", _by_k(summary.pass_at_k)
        yield "pass^k", _by_k(summary.pass_hat_k)
    if summary.cost_usd is None:
        yield "cost", "unknown"
    else:
        yield "cost", f"{'at least ' if summary.cost_partial else ''}${summary.cost_usd:.4f}"
    tokens = {name.removesuffix("_tokens").replace("_", " "): n for name, n in summary.tokens}
    yield "tokens", _counted(tokens)
    times = {"in all": summary.duration_s, "per attempt": summary.mean_attempt_s}
    yield "time", ", ".join(f"{s:.2f} s {label}" for label, s in times.items() if s is not None)
    yield "flaky", name_some(summary.flaky)


def _counted(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)


def _by_k(rates: Mapping[int, float]) -> str:
    """The first few and the last; `--json` has them all."""
    return "  ".join(f"{k}: {rate:.3f}" for k, rate in rates.items() if k <= 8 or k == len(rates))
