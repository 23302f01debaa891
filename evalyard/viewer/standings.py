"""Where each eval stands, in one run or across an experiment's newest runs."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache
from itertools import compress
from typing import NamedTuple

from evalyard.model.errors import UsageError
from evalyard.model.summary import Verdict
from evalyard.results.analysis.accept import acceptances
from evalyard.results.analysis.tallies import TELLING
from evalyard.viewer.catalog import Catalog, CatalogEntry, current, history
from evalyard.viewer.eval_history import eval_results

MARKS = ("flaky", "regressed", "excused", "reused")
FLAKY_RUNS = 10
"""An eval is flaky from night to night if it turned twice in this many whole runs."""
_TURNED_TWICE = f"""
    select eval_id from (
        select eval_id, passed <> lag(passed) over (
            partition by eval_id, eval_hash order by run_id
        ) as turned
        from (
            select run_id, eval_id, eval_hash, bool_and(outcome = 'passed') as passed
            from attempts where experiment = ? and purpose = 'planned' and {TELLING} group by all
        )
    ) where turned group by eval_id having count(*) >= 2
"""


class Standing(NamedTuple):
    """A verdict, the run that gave it, and which of `MARKS` the eval has."""

    verdict: Verdict
    entry: CatalogEntry
    marks: tuple[str, ...] = ()


def in_run(catalog: Catalog, entry: CatalogEntry) -> dict[str, Standing]:
    summary = catalog.summary(entry)
    failing = {one.eval_id for one in summary.verdicts if one.verdict not in ("passed", "skipped")}
    flaky = set(summary.flaky)
    regressed = {*summary.regressed, *_still_regressed(catalog, entry, failing)}

    @cache
    def standing(verdict: Verdict, *holds: bool) -> Standing:
        return Standing(verdict, entry, tuple(compress(MARKS, holds)))

    return {
        one.eval_id: standing(
            one.verdict, one.eval_id in flaky, one.eval_id in regressed, one.excused, one.cached
        )
        for one in summary.verdicts
    }


def newest(catalog: Catalog, run: CatalogEntry) -> dict[str, Standing]:
    """Each eval's newest verdict since the last whole run, so that a filtered rerun hides none."""
    *earlier, _ = current(catalog.stored[run.experiment], run)
    found = in_run(catalog, run)
    for entry in reversed(earlier):
        settled = {name: one for name, one in found.items() if one.verdict != "incomplete"}
        if not settled.keys() >= set(catalog.eval_ids(entry)):
            older = in_run(catalog, entry)
            found = older | {name: found[name] for name in found if name not in older} | settled
    return found


def with_flaky_nights(
    catalog: Catalog, run: CatalogEntry, evals: dict[str, Standing]
) -> dict[str, Standing]:
    """Also marks as flaky the evals that pass on some nights and fail on others, unedited."""
    runs = [*history(catalog.stored[run.experiment], run), run]
    nights = [entry.run_id for entry in runs if entry.is_whole][-FLAKY_RUNS:]
    if len(nights) < 3:
        return evals
    marked = dict(evals)
    turned = catalog.results.only(*nights).execute(_TURNED_TWICE, [run.experiment]).fetchall()
    for (name,) in turned:
        if (one := evals.get(name)) and "flaky" not in one.marks:
            marked[name] = one._replace(marks=("flaky", *one.marks))
    return marked


def _still_regressed(catalog: Catalog, run: CatalogEntry, failing: Collection[str]) -> list[str]:
    """Those that an earlier run confirmed, and that have neither passed nor been accepted since."""
    earlier = history(catalog.stored[run.experiment], run)
    confirmed_in = {
        name: entry.run_id
        for entry in earlier
        if entry.findings and not (entry.base and entry.base.kind == "experiment")
        for name in entry.findings.regressed
        if name in failing
    }
    if not confirmed_in:
        return []
    accepted_in = {}
    if catalog.project:
        with suppress(UsageError):  # A file that cannot be read accepts nothing.
            accepted = acceptances(catalog.results, catalog.project.root, run.experiment)
            accepted_in = {name: one.run_id for name, one in accepted.items()}
    oldest = min(confirmed_in.values())
    since = eval_results(catalog.results, [e for e in earlier if e.run_id > oldest], confirmed_in)
    return [
        name
        for name, run_id in confirmed_in.items()
        if not run_id <= accepted_in.get(name, "") <= run.run_id
        and not any(one.passed for one in since[name] if one.entry.run_id > run_id)
    ]
