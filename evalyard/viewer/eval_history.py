"""How single evals did, run by run."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from evalyard.model.summary import EvalSummary
from evalyard.project.source_code import HASH_PREFIX
from evalyard.results.analysis.summary import eval_verdicts
from evalyard.results.analysis.tallies import COUNTED, Tally
from evalyard.results.store import lineage
from evalyard.results.store.reader import Results
from evalyard.viewer.catalog import CatalogEntry
from evalyard.viewer.tones import STATE_SQL

_QUERY = f"""
    select run_id, experiment, eval_id, list_sort(list((attempt, state, purpose))),
        coalesce(max(eval_hash) filter (outcome is not null), ''), count(cached_from) > 0,
        {", ".join(COUNTED)}, count(*) filter (outcome = 'errored' and error_kind = 'infra')
    from (
        select * replace (if(purpose = 'planned', outcome, null) as outcome), {STATE_SQL} as state
        from attempts where {{chosen}}
    ) group by run_id, experiment, eval_id
"""


class EvalResult(NamedTuple):
    """One eval in one run. A cell is an attempt's number, state and purpose."""

    entry: CatalogEntry
    summary: EvalSummary
    tally: Tally
    cells: list[tuple[int, str, str]]

    @property
    def passed(self) -> bool | None:
        """`None` if it says nothing new about the agent. An excused failure is a failure."""
        if not self.entry.is_history or self.tally.cached or not self.tally.evidence.attempts:
            return None
        if self.summary.verdict == "incomplete":
            return None
        if self.summary.verdict == "errored" and not self.tally.evidence.failures:
            return None
        return self.summary.verdict == "passed" and not self.summary.excused


class Turnaround(NamedTuple):
    """An eval passed `before` and now fails, or the other way round."""

    before: EvalResult
    edited: bool
    """The eval's own code or row differs between the two."""


def eval_results(
    results: Results, entries: Sequence[CatalogEntry], eval_ids: Collection[str]
) -> dict[str, list[EvalResult]]:
    """By eval id, its result in each of these runs that has an attempt of it, oldest first."""
    by_key = {(entry.run_id, entry.experiment): entry for entry in entries}
    found = defaultdict(list)
    # A single id lets DuckDB pass over most of each file.
    chosen = "eval_id = $ids[1]" if len(eval_ids) == 1 else "eval_id in (select unnest($ids))"
    source = results.only(*(entry.run_id for entry in entries))
    rows = source.execute(_QUERY.format(chosen=chosen), {"ids": list(eval_ids)}).fetchall()
    for run_id, experiment, eval_id, cells, eval_hash, cached, *counts in sorted(rows):
        if entry := by_key.get((run_id, experiment)):
            tally = Tally(*counts)._replace(cached=cached, eval_hash=eval_hash)
            alone = entry.model_copy(update={"eval_ids": (eval_id,)})
            [summary] = eval_verdicts(alone, {eval_id: tally})
            found[eval_id].append(EvalResult(entry, summary, tally, cells))
    return found


def turnarounds(results: Sequence[EvalResult]) -> dict[str, Turnaround]:
    """By run id, out of one eval's results in one experiment, oldest first."""
    telling = [one for one in results if one.passed is not None]
    found = {}
    for at, now in enumerate(telling):
        earlier = (telling[back] for back in reversed(range(at)))
        before = next((one for one in earlier if lineage.precedes(one.entry, now.entry)), None)
        if before and before.passed != now.passed:
            old, new = before.tally.eval_hash, now.tally.eval_hash
            comparable = old.startswith(HASH_PREFIX) == new.startswith(HASH_PREFIX)
            found[now.entry.run_id] = Turnaround(before, comparable and old != new)
    return found
