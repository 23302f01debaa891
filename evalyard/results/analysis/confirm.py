"""`run --confirm`: holds a run's evals against their history in the store."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from evalyard.model.attempt import AttemptResult
from evalyard.model.run import Findings, RunRecord
from evalyard.model.scores import ScoreChange
from evalyard.model.summary import Verdict
from evalyard.results.analysis import accepted_file
from evalyard.results.analysis.accept import (
    FailedAssertions,
    acceptances,
    failures,
    in_force,
    new_failures,
)
from evalyard.results.analysis.accepted_file import AcceptedEval
from evalyard.results.analysis.measures import measure_runs
from evalyard.results.analysis.score_changes import compare_scores
from evalyard.results.analysis.statistics import Score
from evalyard.results.analysis.tallies import Tallies, tally, tally_runs
from evalyard.results.store import lineage
from evalyard.results.store.reader import Results
from evalyard.runtime.root import project_root
from evalyard.scoring.verdict import fold

NIGHTS = 30
"""How many runs of an eval make up its history."""
SCORES_ALPHA = 0.01
"""Shared among the scores. Only a fall raises an alarm, so a false one has half this chance."""


class Past(NamedTuple):
    """What earlier runs say of one eval."""

    nights: Sequence[Score] = ()
    """Its history, oldest first."""
    peers: Score = Score(0, 0)
    """The sum of those nights that were run with tonight's setting of early exit."""
    accepted: bool = False
    regressed: bool = False
    """It is a confirmed regression that has neither passed since nor been accepted."""


class Tonight(NamedTuple):
    verdict: Verdict
    score: Score


def total(nights: Sequence[Score]) -> Score:
    return Score(sum(night.passes for night in nights), sum(night.attempts for night in nights))


class Confirmation:
    """What the store says of tonight's evals and their past, once the planned attempts are in."""

    def __init__(self, results: Results, run: RunRecord) -> None:
        root = project_root()
        tallies = tally(results, run)
        fresh = {n: tallies[n] for n in run.eval_ids if n in tallies and not tallies[n].cached}
        history_from = accepted_file.read(root).suite(run.experiment).history_from
        earlier = [one for one in results.history(run) if one.run_id >= history_from]
        accepted = acceptances(results, root, run.experiment)
        known = in_force(accepted, fresh)
        new = new_failures(results, run, known)
        self._new_failures = {name: new[name] for name in new if known[name].assertions}
        # An eval that fails in a new way is judged, tonight and before, on its other assertions.
        self._forgiven = {name: set(known[name].assertions) for name in self._new_failures}
        self._names = FailedAssertions(results, run) if self._forgiven else None
        nights = [
            night._replace(tallies=self._forgive(results, night.run, night.tallies))
            for night in _recent_nights(results, earlier, fresh, history_from)
        ]
        fresh = self._forgive(results, run, fresh)
        pasts = {}
        for name, one in fresh.items():
            past = _past(name, one.eval_hash, run, nights, accepted.get(name))
            pasts[name] = past._replace(accepted=past.accepted and name not in new)
        self.pasts = pasts
        self.tonight = {
            n: Tonight(fold(one, run.settings), one.evidence) for n, one in fresh.items()
        }
        self._tolerated = [n for n in self._forgiven if fold(fresh[n], run.settings) == "passed"]
        self._scores_dropped = _scores_dropped(results, run, fresh, nights)

    def _forgive(self, results: Results, run: RunRecord, tallies: Tallies) -> Tallies:
        """The tallies, with a pass for each attempt that failed only in a forgiven way."""
        changed = {}
        for name, attempts in failures(results, run, self._forgiven.keys() & tallies).items():
            count, one = sum(map(self._forgiven[name].issuperset, attempts)), tallies[name]
            changed[name] = one._replace(passed=one.passed + count, failed=one.failed - count)
        return tallies | changed

    def forgive(self, rerun: AttemptResult) -> AttemptResult:
        """The rerun as it counts: passed, if it failed only in a way that was accepted."""
        forgiven = self._forgiven.get(rerun.eval_id)
        if rerun.outcome != "failed" or forgiven is None or self._names is None:
            return rerun
        if forgiven.issuperset(self._names.of(rerun)):
            return rerun.model_copy(update={"outcome": "passed"})
        return rerun

    def complete(self, found: Findings) -> Findings:
        """Adds what is known of acceptances and scores to what the reruns showed."""
        tolerated = [name for name in self._tolerated if name not in found.regressed]
        excused = (*found.excused, *tolerated)
        return found.model_copy(
            update={
                "excused": excused,
                "accepted": (*found.accepted, *(n for n in excused if n in self._forgiven)),
                "new_failures": {
                    n: new for n, new in self._new_failures.items() if n not in excused
                },
                "scores_dropped": self._scores_dropped,
                "suite_dropped": found.suite_dropped or bool(self._scores_dropped),
            }
        )


class _Night(NamedTuple):
    run: RunRecord
    regressed: frozenset[str]
    dropped: bool
    tallies: Tallies

    def is_normal_for(self, eval_id: str) -> bool:
        """A night that raised an alarm is no history, or the damage would become the norm."""
        return not (self.run.reused or self.dropped or eval_id in self.regressed)


def _recent_nights(
    results: Results, earlier: Sequence[RunRecord], evals: Collection[str], history_from: str
) -> list[_Night]:
    """Oldest first: runs enough to give each eval its history, and all that name a regression."""
    nights = []
    seen: Counter[str] = Counter()
    counted = []
    for run in reversed(earlier):
        # The alarms of the night that was accepted as a whole are the new normal.
        found = run.findings if run.findings and run.run_id != history_from else Findings()
        if (
            run.base and run.base.kind == "experiment"
        ):  # It did worse than another, not than itself.
            found = Findings()
        night = _Night(run, frozenset(found.regressed), found.suite_dropped, {})
        if short := [name for name in run.eval_ids if seen[name] < NIGHTS and name in evals]:
            seen.update(filter(night.is_normal_for, short))
            counted.append(run)
        if short or night.regressed:
            nights.append(night)
    tallies = tally_runs(results, counted)
    return [night._replace(tallies=tallies.get(night.run.run_id, {})) for night in nights[::-1]]


def runs_that_bear(
    results: Results, earlier: Sequence[RunRecord], evals: Collection[str], history_from: str
) -> set[str]:
    """Those of the `earlier` runs without which the next run's `Past` of these evals would differ.

    They are each eval's history, its newest regression, and the pass that ended that regression.
    """
    nights = _recent_nights(results, earlier, evals, history_from)
    needed = set()
    seen: Counter[str] = Counter()
    for night in reversed(nights):
        names = (name for name in night.run.eval_ids if name in evals and seen[name] < NIGHTS)
        if normal := list(filter(night.is_normal_for, names)):
            seen.update(normal)
            needed.add(night.run.run_id)
    regressed_in = {name: night.run.run_id for night in nights for name in night.regressed}
    for name in regressed_in.keys() & evals:
        needed.add(regressed_in[name])
        for night in nights:
            one = night.tallies.get(name) if night.run.run_id > regressed_in[name] else None
            if one and not one.cached and fold(one, night.run.settings) == "passed":
                needed.add(night.run.run_id)
                break
    return needed


def _scores_dropped(
    results: Results, run: RunRecord, tallies: Tallies, nights: Sequence[_Night]
) -> dict[str, ScoreChange]:
    """The scores that fell since the last whole night that raised no alarm about the suite."""
    normal = {
        night.run.run_id: night
        for night in reversed(nights)
        if not night.dropped and night.run.settings.early_exit == run.settings.early_exit
    }
    last = lineage.previous(run, (night.run for night in normal.values()))
    if last is None:
        return {}
    before = normal[last.run_id].tallies
    unedited = [n for n in tallies if n in before and before[n].eval_hash == tallies[n].eval_hash]
    measured = measure_runs(results, [last, run])
    changes = compare_scores(measured[last.run_id], measured[run.run_id], unedited, SCORES_ALPHA)
    return {name: one for name, one in changes.items() if one.gates and one.verdict == "worse"}


def _past(
    eval_id: str,
    eval_hash: str,
    tonight: RunRecord,
    nights: Sequence[_Night],
    acceptance: AcceptedEval | None,
) -> Past:
    accepted_at = acceptance.run_id if acceptance else ""
    accepted = acceptance is not None and acceptance.eval_hash == eval_hash
    history: list[tuple[Score, bool]] = []
    regressed = False
    for night in nights:
        run, one = night.run, night.tallies.get(eval_id)
        if eval_id in night.regressed:
            # A new failure of an accepted eval is looked into afresh: the eval may never pass.
            new_failure = run.findings is not None and eval_id in run.findings.new_failures
            regressed = run.run_id > accepted_at and not new_failure
        elif regressed and one and not one.cached:
            regressed = fold(one, run.settings) != "passed"
        if one is None or one.eval_hash != eval_hash or (accepted and run.run_id < accepted_at):
            continue
        if night.is_normal_for(eval_id) or (run.run_id == accepted_at and not run.reused):
            history.append((one.evidence, run.settings.early_exit == tonight.settings.early_exit))
    history = history[-NIGHTS:]
    peers = total([score for score, alike in history if alike])
    return Past([score for score, _ in history], peers, accepted, regressed)
