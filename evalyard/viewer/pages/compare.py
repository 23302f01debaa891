"""Choosing two runs, what changed between them, and one eval's two transcripts."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice, product
from statistics import fmean

from evalyard.model.attempt import AttemptResult
from evalyard.model.comparison import Comparison, EvalChange
from evalyard.viewer import paths, transcript
from evalyard.viewer.catalog import Catalog, CatalogEntry, current
from evalyard.viewer.pages.overview import groups
from evalyard.viewer.pages.page import Page

LISTED = 200
"""How many evals of each kind of change are listed."""


def choice_page(catalog: Catalog) -> Page:
    context = {"suggested": list(suggested(catalog)), "experiments": catalog.experiments}
    return Page(paths.COMPARISONS, "choice", context)


def suggested(catalog: Catalog) -> Iterator[tuple[CatalogEntry, CatalogEntry]]:
    """Each experiment's last two whole runs, then a group's first experiment against the rest."""
    for entries in catalog.experiments.values():
        fresh = [entry for entry in entries if entry.whole and not entry.reused]
        if len(fresh) > 1:
            yield fresh[-2], fresh[-1]
    for names in groups(catalog).values():
        first, *others = (current(catalog.experiments[name])[0] for name in names)
        yield from ((first, other) for other in others)


def page(catalog: Catalog, a: CatalogEntry, b: CatalogEntry) -> Page:
    comparison = catalog.comparison(a, b)
    context = {"a": a, "b": b, "comparison": comparison, "changes": listed(comparison)}
    return Page(paths.comparison(a, b), "compare", context)


def listed(comparison: Comparison) -> list[EvalChange]:
    kinds = groupby(comparison.changes, lambda change: change.kind)
    return [change for _, changes in kinds for change in islice(changes, LISTED)]


def pair_pages(
    catalog: Catalog, a: CatalogEntry, b: CatalogEntry, eval_ids: Sequence[str]
) -> Iterator[Page]:
    """A page for each of these evals that has attempts on both sides."""
    sides = zip(eval_ids, catalog.attempts(a, eval_ids), catalog.attempts(b, eval_ids), strict=True)
    for eval_id, before, after in sides:
        if before and after:
            results = _most_telling(before, after)
            steps = [transcript.steps(result.turns) for result in results]
            shared = transcript.first_difference(*steps)
            calls = transcript.first_different_calls(*steps)
            context = {
                "a": a,
                "b": b,
                "results": results,
                "steps": steps,
                "shared": shared,
                "calls": None if calls == (shared, shared) else calls,
            }
            yield Page(paths.pair(a, b, eval_id), "pair", context)


def _most_telling(
    before: list[AttemptResult], after: list[AttemptResult]
) -> tuple[AttemptResult, AttemptResult]:
    """An attempt from each side that shows the change: a pass beside one that is none."""

    def share(attempts: list[AttemptResult]) -> float:
        return fmean([one.outcome == "passed" for one in attempts if one.purpose == "planned"])

    def pick(attempts: list[AttemptResult], order: tuple[str, ...]) -> AttemptResult:
        own = [one for one in attempts if one.purpose != "base"]
        found = (one for outcome, one in product(order, own) if one.outcome == outcome)
        return next(found, attempts[0])

    good, bad = ("passed", "failed", "errored"), ("failed", "errored", "passed")
    if share(after) <= share(before):
        return pick(before, good), pick(after, bad)
    return pick(before, bad), pick(after, good)
