"""Choosing two runs, what changed between them, and one eval's two transcripts."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice, product
from statistics import fmean

from evalyard.model.attempt import AttemptResult
from evalyard.model.comparison import Comparison, EvalChange
from evalyard.results.store import lineage
from evalyard.viewer import code, paths, transcript
from evalyard.viewer.catalog import Catalog, CatalogEntry, current, history, latest
from evalyard.viewer.causes import shifts
from evalyard.viewer.pages.overview import groups
from evalyard.viewer.pages.page import Page
from evalyard.viewer.tones import culprit

LISTED = 200
"""How many evals of each kind of change are listed."""


def choice_page(catalog: Catalog) -> Page:
    context = {"suggested": list(suggested(catalog)), "experiments": catalog.experiments}
    return Page(paths.COMPARISONS, "choice", context)


def suggested(catalog: Catalog) -> Iterator[tuple[CatalogEntry, CatalogEntry]]:
    """Each experiment's last whole run and its previous, then a group's first and the rest."""
    standing = {}
    for name, entries in catalog.experiments.items():
        runs = current(entries, latest(entries))
        standing[name] = last = runs[0] if runs[0].is_whole else runs[-1]
        before = lineage.previous(last, reversed(history(entries, last)))
        if before and last.is_whole:
            yield catalog.entries[before.run_id, name], last
    for names in groups(catalog).values():
        first, *others = (standing[name] for name in names)
        yield from ((first, other) for other in others)


def page(catalog: Catalog, a: CatalogEntry, b: CatalogEntry) -> Page:
    comparison = catalog.comparison(a, b)
    known = {*comparison.different_rows, *(change.eval_id for change in comparison.changes)}
    shifted = [one for one in shifts(catalog.results, a, b) if one.eval_id not in known]
    context = {
        "a": a,
        "b": b,
        "comparison": comparison,
        "changes": _listed(comparison),
        "shifts": shifted[:LISTED],
        "unlisted_shifts": len(shifted[LISTED:]),
    }
    return Page(paths.comparison(a, b), "compare", context)


def _listed(comparison: Comparison) -> list[EvalChange]:
    kinds = groupby(comparison.changes, lambda change: change.kind)
    return [change for _, changes in kinds for change in islice(changes, LISTED)]


def pair_pages(
    catalog: Catalog, a: CatalogEntry, b: CatalogEntry, eval_ids: Sequence[str]
) -> Iterator[Page]:
    """A page for each of these evals that has attempts on both sides."""
    sides = (catalog.outlines(entry, eval_ids, "assertions") for entry in (a, b))
    of_a, of_b = {}, {}
    for eval_id, before, after in zip(eval_ids, *sides, strict=True):
        if before and after:
            of_a[eval_id], of_b[eval_id] = (one.attempt for one in _most_telling(before, after))
    if not of_a:
        return
    for results in zip(catalog.picked(a, of_a), catalog.picked(b, of_b), strict=True):
        steps = [transcript.steps(result.turns, result.commands) for result in results]
        shared = transcript.first_difference(*steps)
        calls = transcript.first_different_calls(*steps)
        context = {
            "a": a,
            "b": b,
            "results": results,
            "steps": steps,
            "shared": shared,
            "patches": _different_patches(*results),
            "calls": None if calls == (shared, shared) else calls,
        }
        yield Page(paths.pair(a, b, results[0].eval_id), "pair", context)


def _different_patches(a: AttemptResult, b: AttemptResult) -> list[list[code.Patch]]:
    """Each side's changes to files that the other side did not make."""
    return [
        list(code.patches([file for file in one.diff or () if file not in others]))
        for one, others in ((a, set(b.diff or ())), (b, set(a.diff or ())))
    ]


def _most_telling(
    before: list[AttemptResult], after: list[AttemptResult]
) -> tuple[AttemptResult, AttemptResult]:
    """An attempt from each side that shows the change: they end differently if any do."""

    def share(attempts: list[AttemptResult]) -> float:
        return fmean([one.outcome == "passed" for one in attempts if one.purpose == "planned"])

    def pick(attempts: list[AttemptResult], order: tuple[str, ...]) -> AttemptResult:
        own = [one for one in attempts if one.purpose != "base"]
        found = (one for outcome, one in product(order, own) if one.outcome == outcome)
        return next(found, attempts[0])

    good, bad = ("passed", "failed", "errored"), ("failed", "errored", "passed")
    if share(after) <= share(before):
        picked = pick(before, good), pick(after, bad)
    else:
        picked = pick(before, bad), pick(after, good)
    planned = (
        {_ending(one): one for one in reversed(side) if one.outcome and one.purpose == "planned"}
        for side in (before, after)
    )
    pairs = (picked, *product(*(side.values() for side in planned)))
    return next(((x, y) for x, y in pairs if _ending(x) != _ending(y)), picked)


def _ending(result: AttemptResult) -> tuple[object, ...]:
    check = culprit(result)
    return result.outcome, result.error_kind, check and (check.source or check.name)
