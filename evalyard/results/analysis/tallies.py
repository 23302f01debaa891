"""Each eval's planned attempts in a run, counted. Every figure and verdict starts from these."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from evalyard.model.run import RunRecord, RunSettings
from evalyard.model.summary import Rates
from evalyard.project.digests import digest_of_value
from evalyard.project.source_code import HASH_PREFIX, code_digest, eval_hash
from evalyard.results.analysis.statistics import Score, rates
from evalyard.results.store.engine import literal
from evalyard.results.store.reader import Results
from evalyard.scoring.verdict import unfinished

COUNTED = (
    "count(*) filter (outcome = 'passed')",
    "count(*) filter (outcome = 'failed')",
    "count(*) filter (outcome = 'errored')",
    "count(*) filter (outcome = 'skipped')",
    "count(*) filter (outcome = 'passed' and scored_only)",
)
"""In SQL, the first fields of a `Tally`: all that verdicts and rates need."""
COST_MISSING = "cost_partial or (cost_usd is null and outcome in ('passed', 'failed'))"
"""In SQL, that an attempt cost more than is known."""
TELLING = "outcome <> 'skipped' and error_kind is distinct from 'infra'"
"""In SQL, that an attempt says something about the agent."""


class Tally(NamedTuple):
    """A query's row, and no model, since a run can have 100,000. `Counts` is its public part."""

    passed: int = 0
    failed: int = 0
    errored: int = 0
    skipped: int = 0
    scored_only: int = 0
    infra: int = 0
    passed_after_retry: int = 0
    cached: bool = False
    row_hash: str | None = None
    eval_hash: str = ""
    cost_usd: float | None = None
    """Like `duration_s`, a mean over the attempts that say something about the agent."""
    duration_s: float | None = None

    @property
    def rated(self) -> Score:
        """For pass rates: every error counts as not passed."""
        passes = self.passed - self.scored_only
        return Score(passes, passes + self.failed + self.errored)

    @property
    def evidence(self) -> Score:
        """For comparisons: infrastructure errors say nothing about the agent."""
        passes = self.passed - self.scored_only
        return Score(passes, passes + self.failed + self.errored - self.infra)


Tallies = dict[str, Tally]
"""By eval id. An eval with no finished attempt is absent."""


def tally(results: Results, run: RunRecord) -> Tallies:
    return tally_runs(results, [run])[run.run_id]


def tally_runs(results: Results, runs: Sequence[RunRecord]) -> dict[str, Tallies]:
    """The tallies of several runs of one experiment, by run id."""
    found: dict[str, Tallies] = {run.run_id: {} for run in runs}
    if not runs:
        return found
    query = f"""
        select run_id, eval_id, {", ".join(COUNTED)},
            count(*) filter (outcome = 'errored' and error_kind = 'infra'),
            count(*) filter (outcome = 'passed' and retries > 0),
            count(cached_from) > 0, max(row_hash), max(eval_hash),
            avg(recorded_cost_usd) filter ({TELLING}), avg(duration_s) filter ({TELLING})
        from attempts
        where experiment = {literal(runs[0].experiment)}
            and purpose = 'planned' and outcome is not null
        group by run_id, eval_id
    """
    for row in results.of(runs[0].experiment).only(*found).execute(query).fetchall():
        found[row[0]][row[1]] = Tally._make(row[2:])
    for run_id, tallies in found.items():
        if any(
            one.eval_hash and not one.eval_hash.startswith(HASH_PREFIX) for one in tallies.values()
        ):
            _rehash(results.only(run_id), runs[0].experiment, tallies)
    return found


def _rehash(results: Results, experiment: str, tallies: Tallies) -> None:
    """Gives a run of the first release the hashes that its stored sources would have today."""
    sources = {row["file"]: row["text"] for row in results.rows("select file, text from sources")}
    query = f"""
        select eval_file, metadata, list(distinct eval_id) as ids from attempts
        where experiment = {literal(experiment)} and outcome is not null group by all
    """
    for row in results.rows(query):
        if source := sources.get(row["eval_file"]):
            written = code_digest(source), digest_of_value(row.get("metadata", {}))
            for name in tallies.keys() & row["ids"]:
                one = tallies[name]
                tallies[name] = one._replace(eval_hash=eval_hash(*written, one.row_hash))


def run_rates(
    alike: Mapping[tuple[Any, ...], int], settings: RunSettings, *, evals: int, reused: int
) -> Rates:
    """The rates that a run of `evals` can give, from how many of them have each `COUNTED`."""
    scores: Counter[Score] = Counter()
    decided = 0
    for counts, n in alike.items():
        one = Tally(*counts)
        if one.rated.attempts:
            scores[one.rated] += n
        if one.passed or not unfinished(one, settings):
            decided += n
    if reused or not scores or (settings.early_exit and decided < evals):
        return Rates(evals=scores.total())
    if settings.early_exit:
        solved = sum(n for score, n in scores.items() if score.passes)
        return Rates(evals=scores.total(), pass_at_k={settings.runs: solved / scores.total()})
    return rates(scores)
