"""The reporter that every run has."""

import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import indent
from typing import TextIO

from evalyard.model.attempt import AttemptResult
from evalyard.model.summary import RunSummary
from evalyard.project.plan import Plan
from evalyard.reporters import failure, leaderboard, overview
from evalyard.reporters.progress import Progress
from evalyard.results.analysis.wording import counted
from evalyard.runtime.secrets import clip
from evalyard.runtime.terminal import printable, spelt_out

FAILURES_IN_FULL = 50
"""Each later one gets a single line."""
PASSES_LISTED = 30
"""A run with more attempts than this lists no passes, which would bury its failures."""
_LISTED_AT_END = 20
_CAUSES_AT_END = 5
_MAX_CAUSES = 1000


class Console:
    """Prints each failure as it happens, and then the summary. It is thread-safe.

    Args:
        quiet: Leaves out progress, passes and log lines.
        stream: Where to print.
    """

    def __init__(self, quiet: bool = False, stream: TextIO | None = None) -> None:
        self._quiet = quiet
        self._stream = stream or sys.stdout
        self._progress = Progress(self._stream)
        self._lock = threading.RLock()
        self._expected: int | None = None
        self._several_experiments = False
        self._cells: set[str] = set()
        """The experiments whose attempts are told only by the ranked table, errors aside."""
        self._described: dict[tuple[str, ...], str] = {}
        """The attempt that each failure was told in full for."""
        self._cell_errors: set[str] = set()
        self._causes: Counter[str] = Counter()
        self._outages: dict[str, str] = {}
        """How each infrastructure error was first worded, by its gist."""

    def notice(self, text: str) -> None:
        """Prints `text` about the run: a retry, a halt, a link, a warning."""
        self._write(printable(text))

    def log(self, eval_id: str, attempt: int, text: str) -> None:
        """Prints the `text` that an `attempt` of the eval `eval_id` gave to `log`."""
        if not self._quiet:
            line = indent(printable(clip(text, 4000)), "  ").lstrip()
            self._write(f"[{spelt_out(eval_id)} #{attempt}] {line}")

    def expect(self, attempts: int) -> None:
        """Sets how many `attempts` will be reported, when that is not all of the plan's."""
        self._expected = self._progress.total = attempts

    def close(self) -> None:
        """Takes down the live line."""
        with self._lock:
            self._progress.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves the terminal to somebody else, such as a debugger."""
        with self._lock:
            shown = self._progress.stop()
        try:
            yield
        finally:
            if shown:
                with self._lock:
                    self._progress.start()

    def on_run_start(self, plan: Plan) -> None:
        """Starts to show the progress of the `plan`."""
        self._several_experiments = len(plan.experiments) > 1
        sizes = Counter(experiment.payer for experiment in plan.experiments)
        self._cells = {each.id for each in plan.experiments if sizes[each.payer] > 1}
        if self._expected is None:
            self._progress.total = sum(experiment.attempts for experiment in plan.experiments)
        if not self._quiet:
            groups = Counter(
                (each.id in self._cells and each.settings.matrix) or each.id
                for each in plan.experiments
            )
            names = ", ".join(f"{id} ({n} cells)" if n > 1 else id for id, n in groups.items())
            attempts = counted(self._progress.total, "attempt")
            work = f"{attempts} of {names}" if self._progress.total else names
            self._write(spelt_out(f"Run {plan.run_id}: {work}"))
            with self._lock:
                self._progress.start()

    def on_eval_complete(self, result: AttemptResult) -> None:
        """Counts an attempt's `result`, and prints it if it is a failure."""
        with self._lock:
            rerun = result.purpose == "confirm" and result.outcome == "failed"
            if result.experiment in self._cells:
                self._report_cell(result)
            elif result.outcome in ("failed", "errored") and not rerun:
                self._report_failure(result)
            elif result.outcome and not self._quiet and self._progress.total <= PASSES_LISTED:
                self._write(self._line(result, _remark(result)), result.outcome)
            for diagnostic in result.diagnostics:
                self._write(f"warning: {spelt_out(result.eval_id)}: {failure.one_line(diagnostic)}")
            self._progress.count(result.outcome or "stopped")

    def on_run_complete(self, summary: RunSummary) -> None:
        """Prints the run's `summary`."""
        self.close()
        halted = any(one.run.status == "halted" for one in summary.experiments)
        told_by_halt = halted and len(self._causes) == len(self._outages) == 1
        if self._causes.total() > _CAUSES_AT_END and not told_by_halt:
            self._write("\nMost common causes:")
            for cause, count in self._causes.most_common(_CAUSES_AT_END):
                self._write(f"{count:>7}  {cause}")
        for experiment in leaderboard.in_full(summary):
            listed = overview.troubled(experiment)
            text = overview.render(experiment, listed, _LISTED_AT_END)
            self._write("\n" + overview.fit(text, self._stream))
        if summary.exit_code == 1 and self._described:
            self._write("\nFor transcripts: `evalyard show EVAL` or `evalyard view`.")
        if summary.leaderboard:
            table, sentences = leaderboard.render(summary)
            self._write(f"{table}\n\n{overview.fit(sentences, self._stream)}")

    def _report_cell(self, result: AttemptResult) -> None:
        """An error may be the user's to mend, so the first few kinds are told, each once."""
        if result.outcome == "errored" and len(self._cell_errors) < _CAUSES_AT_END:
            gist = failure.gist(result.error or "")
            if gist not in self._cell_errors:
                self._cell_errors.add(gist)
                self._write(self._line(result, failure.reason(result)), result.outcome)

    def _report_failure(self, result: AttemptResult) -> None:
        cause = failure.cause(result)
        repeated = False
        if result.error_kind == "infra":
            gist = failure.gist(result.error or cause)
            repeated = gist in self._outages
            cause = self._outages.setdefault(gist, cause)
        if cause in self._causes or len(self._causes) < _MAX_CAUSES:
            self._causes[cause] += 1
        if repeated:
            return  # A dead endpoint is one piece of news, however many attempts it stops.
        # An error is the same news in any eval, and a failed assertion only in its own.
        news = (result.experiment, "" if result.error else result.eval_id, *failure.explain(result))
        if first := self._described.get(news):
            self._write(self._line(result, f"the same as {first}"), result.outcome)
        elif len(self._described) >= FAILURES_IN_FULL:
            self._write(self._line(result, failure.reason(result)), result.outcome)
        else:
            self._described[news] = spelt_out(f"{result.eval_id} (attempt {result.attempt})")
            self._write(failure.describe(result), result.outcome)

    def _line(self, result: AttemptResult, remark: str) -> str:
        where = f" in {spelt_out(result.experiment)}" if self._several_experiments else ""
        return f"{failure.heading(result)}{where}{': ' if remark else ''}{remark}"

    def _write(self, text: str, outcome: str | None = None) -> None:
        with self._lock:
            self._progress.write(text, outcome)


def _remark(result: AttemptResult) -> str:
    """What there is to say about an attempt that passed, was skipped, or failed once more."""
    if result.outcome != "passed":
        return failure.reason(result)
    low = [one.name for one in result.assertions if one.status == "failed"]
    remarks = {
        f"cached from {result.cached_from}": result.cached_from,
        "scored only": result.scored_only,
        f"after {result.retries + 1} tries": result.tries,
        f"below a soft threshold: {', '.join(low)}": low,
    }
    return failure.one_line("; ".join(text for text, applies in remarks.items() if applies))
