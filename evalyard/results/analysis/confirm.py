"""`run --confirm`: holds a run's evals against their history in the store."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from evalyard.model.attempt import AttemptResult
from evalyard.model.run import Findings, RunRecord
from evalyard.results.analysis.accept import Acceptance, acceptances
from evalyard.results.analysis.reruns import Inquiry, Past, Tonight, total
from evalyard.results.analysis.statistics import Score
from evalyard.results.analysis.tallies import Tallies, tally, tally_runs
from evalyard.results.store.reader import Results
from evalyard.scoring.verdict import fold

NIGHTS = 30
"""How many runs of an eval make up its history."""


class Confirmation:
    """Made once the planned attempts are stored. It reads the store only then.

    Run the attempts that `next_round` asks for and `record` each, until it asks for none. Stopping
    sooner is safe: the failures of the evals that are still open then stand.
    """

    def __init__(self, results: Results, run: RunRecord) -> None:
        tallies = tally(results, run)
        fresh = {n: tallies[n] for n in run.eval_ids if n in tallies and not tallies[n].cached}
        nights = _recent_nights(results, run, fresh)
        accepted = acceptances(results.store, run.experiment)
        self._inquiry = Inquiry(
            {name: Tonight(fold(one, run.settings), one.evidence) for name, one in fresh.items()},
            {
                name: _past(name, one.eval_hash, run, nights, accepted.get(name))
                for name, one in fresh.items()
            },
            early_exit=run.settings.early_exit,
        )

    def next_round(self) -> dict[str, int]:
        """How many extra attempts of each eval are wanted now; empty when all is decided."""
        return self._inquiry.next_round()

    def record(self, result: AttemptResult) -> None:
        """An attempt that was skipped, cancelled or lost to infrastructure shows nothing."""
        lost = result.outcome == "errored" and result.error_kind == "infra"
        if result.outcome not in (None, "skipped") and not (lost or result.scored_only):
            self._inquiry.record(result.eval_id, passed=result.outcome == "passed")

    def findings(self) -> Findings:
        return self._inquiry.findings()


class _Night(NamedTuple):
    run: RunRecord
    regressed: frozenset[str]
    tallies: Tallies

    def is_normal_for(self, eval_id: str) -> bool:
        """A night that raised an alarm is no history, or the damage would become the norm."""
        dropped = self.run.findings and self.run.findings.suite_dropped
        return not (self.run.reused or dropped or eval_id in self.regressed)


def _recent_nights(results: Results, tonight: RunRecord, evals: Collection[str]) -> list[_Night]:
    """Oldest first: runs enough to give each eval its history, and all that name a regression."""
    nights = []
    seen: Counter[str] = Counter()
    counted = []
    for run in reversed(results.runs(tonight.experiment)):
        if run.run_id >= tonight.run_id or run.rescored_from:
            continue
        night = _Night(run, frozenset((run.findings or Findings()).regressed), {})
        if short := [name for name in run.eval_ids if seen[name] < NIGHTS and name in evals]:
            seen.update(filter(night.is_normal_for, short))
            counted.append(run)
        if short or night.regressed:
            nights.append(night)
    tallies = tally_runs(results, counted)
    return [night._replace(tallies=tallies.get(night.run.run_id, {})) for night in nights[::-1]]


def _past(
    eval_id: str,
    eval_hash: str,
    tonight: RunRecord,
    nights: Sequence[_Night],
    acceptance: Acceptance | None,
) -> Past:
    accepted_at = acceptance.run_id if acceptance else ""
    accepted = acceptance is not None and acceptance.eval_hash == eval_hash
    history: list[tuple[Score, bool]] = []
    regressed = False
    for night in nights:
        run, one = night.run, night.tallies.get(eval_id)
        if eval_id in night.regressed:
            regressed = run.run_id > accepted_at
        elif regressed and one and not one.cached:
            regressed = fold(one, run.settings) != "passed"
        if one is None or one.eval_hash != eval_hash or (accepted and run.run_id < accepted_at):
            continue
        if night.is_normal_for(eval_id) or (run.run_id == accepted_at and not run.reused):
            history.append((one.evidence, run.settings.early_exit == tonight.settings.early_exit))
    history = history[-NIGHTS:]
    peers = total([score for score, alike in history if alike])
    return Past([score for score, _ in history], peers, accepted, regressed)
