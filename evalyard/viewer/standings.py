"""Where each eval stands, in one run or across an experiment's newest runs."""

from functools import cache
from itertools import compress
from typing import NamedTuple

from evalyard.model.summary import Verdict
from evalyard.viewer.catalog import Catalog, CatalogEntry, current

MARKS = ("flaky", "regressed", "excused", "reused")


class Standing(NamedTuple):
    """A verdict, the run that gave it, and which of `MARKS` that run's summary gives the eval."""

    verdict: Verdict
    entry: CatalogEntry
    marks: tuple[str, ...] = ()


def in_run(catalog: Catalog, entry: CatalogEntry) -> dict[str, Standing]:
    summary = catalog.summary(entry)
    flaky, regressed = set(summary.flaky), set(summary.regressed)

    @cache
    def standing(verdict: Verdict, *holds: bool) -> Standing:
        return Standing(verdict, entry, tuple(compress(MARKS, holds)))

    return {
        one.eval_id: standing(
            one.verdict, one.eval_id in flaky, one.eval_id in regressed, one.excused, one.cached
        )
        for one in summary.verdicts
    }


def newest(catalog: Catalog, experiment: str) -> dict[str, Standing]:
    """Each eval's newest verdict since the last whole run, so that a filtered rerun hides none."""
    latest, *earlier = reversed(current(catalog.experiments[experiment]))
    found = in_run(catalog, latest)
    for entry in earlier:
        settled = {name: one for name, one in found.items() if one.verdict != "incomplete"}
        if not settled.keys() >= set(catalog.record(entry).eval_ids):
            older = in_run(catalog, entry)
            found = older | {name: found[name] for name in found if name not in older} | settled
    return found
