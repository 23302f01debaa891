"""Taking an eval's failing assertions as known, and telling other failures from those."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from evalyard.model.attempt import AttemptResult
from evalyard.model.base import StoredModel
from evalyard.model.errors import StoreError
from evalyard.model.evidence import AssertionResult
from evalyard.model.run import RunRecord
from evalyard.project.selection import select, select_experiments
from evalyard.project.source_code import normalised, statements_by_line
from evalyard.results.analysis import accepted_file
from evalyard.results.analysis.accepted_file import AcceptedEval, section
from evalyard.results.analysis.history import newest_verdicts, runs_here
from evalyard.results.analysis.tallies import Tallies, tally
from evalyard.results.store import lineage
from evalyard.results.store.backends.protocol import reporting
from evalyard.results.store.reader import Results
from evalyard.runtime.git import checkout_of

_OLD_FOLDER = "accepted"
"""Where in the store the first release kept its decisions, which were about whole evals."""


class Acceptance(StoredModel):
    """An accepted eval, with its id and its experiment's."""

    experiment: str
    eval_id: str
    eval_hash: str
    run_id: str
    assertions: tuple[str, ...] = ()


class AcceptDecision(StoredModel):
    """What one `evalyard accept` took as the new normal."""

    accepted: tuple[Acceptance, ...]


class FailedAssertions:
    """Names the assertions that failed an attempt of one run, whatever the layout of their code.

    The name is the one that the eval gave, or else the statement. Assertions that share one, as
    in a loop, are numbered from the second on.
    """

    def __init__(self, results: Results, run: RunRecord) -> None:
        self._strict = run.settings.strict
        sources = dict(
            results.only(run.run_id).execute("select file, text from sources").fetchall()
        )
        self._statements = cache(lambda file: statements_by_line(sources.get(file, "")))

    def of(self, result: AttemptResult) -> list[str]:
        seen: Counter[str] = Counter()
        failed = []
        for one in result.assertions:
            name = self._name(one)
            seen[name] += 1
            if one.status == "failed" and (self._strict or one.severity == "gate"):
                failed.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
        return failed

    def _name(self, one: AssertionResult) -> str:
        if one.named:
            return accepted_file.requoted(one.name)
        statement = one.loc and self._statements(one.loc.file).get(one.loc.line)
        return statement or normalised(one.source or one.name)


def failures(
    results: Results, run: RunRecord, eval_ids: Collection[str]
) -> dict[str, list[list[str]]]:
    """By eval, the failed assertions of each of its planned attempts that failed."""
    if not eval_ids:
        return {}
    stored = results.attempts(run.run_id, run.experiment, eval_ids, tables=["assertions"])
    failed = [one for one in stored if one.outcome == "failed" and one.purpose == "planned"]
    names = FailedAssertions(results, run)
    found = defaultdict(list)
    for result in failed:
        found[result.eval_id].append(names.of(result))
    return dict(found)


def new_failures(
    results: Results, run: RunRecord, accepted: Mapping[str, AcceptedEval]
) -> dict[str, tuple[str, ...]]:
    """By accepted eval, the assertions that failed in this run and were not accepted."""
    found = {}
    for name, attempts in failures(results, run, list(accepted)).items():
        if new := [one for one in _together(attempts) if one not in accepted[name].assertions]:
            found[name] = tuple(new)
    return found


def in_force(accepted: Mapping[str, AcceptedEval], tallies: Tallies) -> dict[str, AcceptedEval]:
    """The acceptances of these evals that no edit has ended."""
    ran = ((name, one) for name, one in accepted.items() if name in tallies)
    return {name: one for name, one in ran if one.eval_hash == tallies[name].eval_hash}


def acceptances(results: Results, root: Path, experiment: str) -> dict[str, AcceptedEval]:
    """By eval id: those in the project's file, and those that are still only in the store."""
    file = accepted_file.read(root)
    old = _old_decisions(results, file.carried_over)
    return _carry_over(results, old.values(), experiment) | file.suite(experiment).evals


def accept(
    results: Results, root: Path, filters: Sequence[str] | None, experiment: str | None = None
) -> AcceptDecision:
    """Accepts what failed in the newest run of each chosen eval, in the file under `root`.

    With `None` for `filters` it accepts every eval, passing or not: the suite's new normal.
    """
    stored = results.runs()
    if not stored:
        raise results.no_runs()
    here = checkout_of(root)
    experiments = select_experiments(sorted({run.experiment for run in stored}), experiment)
    runs = {name: runs_here(stored, name, here) for name in experiments}
    newest = {name: newest_verdicts(results, name, own) for name, own in runs.items()}
    chosen = set(select({name for evals in newest.values() for name in evals}, filters or ()))

    accepted = []
    failing: dict[str, dict[str, AcceptedEval]] = {}
    for name, evals in newest.items():
        ids = [n for n in evals if n in chosen and evals[n].verdict in ("failed", "errored")]
        earlier = {} if filters is None else acceptances(results, root, name)
        failing[name] = {}
        for run in runs[name]:
            own_ids = [eval_id for eval_id in ids if evals[eval_id].run_id == run.run_id]
            failing[name] |= _as_they_failed(results, run, own_ids, earlier)
        for eval_id in sorted(chosen & evals.keys() if filters is None else ids):
            one = failing[name].get(eval_id) or evals[eval_id]
            accepted.append(
                Acceptance(
                    experiment=name,
                    eval_id=eval_id,
                    eval_hash=one.eval_hash,
                    run_id=one.run_id,
                    assertions=one.assertions if isinstance(one, AcceptedEval) else (),
                )
            )
    restarted = [own for own in runs.values() if own and filters is None]
    _write(results, root, failing, [lineage.best_at(None, own) for own in restarted])
    return AcceptDecision(accepted=tuple(accepted))


def _as_they_failed(
    results: Results, run: RunRecord, ids: Collection[str], earlier: Mapping[str, AcceptedEval]
) -> dict[str, AcceptedEval]:
    """Acceptances of these evals as they were in this run, which add to the `earlier` ones."""
    if not ids:
        return {}
    tallies, failed = tally(results, run), failures(results, run, ids)
    kept = {name: one.assertions for name, one in in_force(earlier, tallies).items()}
    return {
        name: AcceptedEval(
            assertions=_together([kept.get(name, ()), *failed.get(name, ())]),
            run_id=run.run_id,
            eval_hash=tallies[name].eval_hash,
        )
        for name in ids
        if name in tallies
    }


def _together(attempts: Iterable[Sequence[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for attempt in attempts for name in attempt))


def _write(
    results: Results,
    root: Path,
    failing: Mapping[str, Mapping[str, AcceptedEval]],
    restarts: Sequence[RunRecord],
) -> None:
    """Adds to the file, and carries into it whatever is still only in the store."""
    file = accepted_file.read(root)
    old = _old_decisions(results, file.carried_over)
    if not (old or restarts or any(failing.values())):
        return
    history_from = {run.experiment: run.run_id for run in restarts}
    earlier = {one.experiment for decision in old.values() for one in decision.accepted}
    with accepted_file.editing(root) as document:
        for name in sorted({*earlier, *history_from, *filter(failing.get, failing)}):
            suite = section(section(document, "experiments"), name)
            evals = section(suite, "evals")
            entries = dict(failing.get(name, {}))
            if name in history_from:
                suite["history_from"] = history_from[name]
                for mended in evals.keys() - entries.keys():
                    del evals[mended]
            else:
                carried = _carry_over(results, old.values(), name)
                entries = {n: one for n, one in carried.items() if n not in evals} | entries
            for eval_id in sorted(entries):
                section(evals, eval_id).update(entries[eval_id].model_dump(mode="json"))
        if old:
            document["carried_over"] = [*file.carried_over, *old]


def _old_decisions(results: Results, carried_over: Collection[str]) -> dict[str, AcceptDecision]:
    """Those about this project's runs."""
    found, store = {}, results.store
    with reporting(store.place, "read"):
        for entry in store.place.entries(_OLD_FOLDER):
            if entry.name.endswith(".json") and entry.name not in carried_over:
                content = store.place.read(entry.name) or b""
                try:
                    found[entry.name] = AcceptDecision.model_validate_json(content)
                except ValueError:
                    raise StoreError(
                        f"{store.location}/{entry.name} is damaged. "
                        "Remove it, and accept its evals again."
                    ) from None
    own = set(results.run_ids()) if found else set()
    return {name: one for name, one in found.items() if any(a.run_id in own for a in one.accepted)}


def _carry_over(
    results: Results, decisions: Iterable[AcceptDecision], experiment: str
) -> dict[str, AcceptedEval]:
    """An eval that was accepted whole has the assertions accepted that it failed at the time."""
    by_run = defaultdict(list)
    for one in (one for decision in decisions for one in decision.accepted):
        if one.experiment == experiment:
            by_run[one.run_id].append(one.eval_id)
    found: dict[str, AcceptedEval] = {}
    for run_id, ids in sorted(by_run.items()):
        for run in results.runs(experiment, run_id):
            found |= _as_they_failed(results, run, ids, {})
    return found
