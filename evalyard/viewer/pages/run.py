"""One experiment's part in a run."""

from evalyard.results.analysis.judged import has_judged
from evalyard.viewer import paths, standings
from evalyard.viewer.catalog import Catalog, CatalogEntry
from evalyard.viewer.grid import Grid
from evalyard.viewer.pages.page import Page


def page(catalog: Catalog, entry: CatalogEntry) -> Page:
    summary = catalog.summary(entry)
    entries = catalog.experiments[entry.experiment]
    at = entries.index(entry)
    context = {
        "summary": summary,
        "run": summary.run,
        "grid": Grid(catalog.results, entry.experiment, standings.in_run(catalog, entry)),
        "has_judges": has_judged(catalog.results, entry.run_id, entry.experiment),
        "previous": previous(catalog, entry),
        "older": entries[at - 1] if at else None,
        "newer": next(iter(entries[at + 1 :]), None),
    }
    return Page(paths.run(entry), "run", context)


def previous(catalog: Catalog, entry: CatalogEntry) -> CatalogEntry | None:
    """The run that this one's summary compares it with, if the site has that run."""
    change = catalog.summary(entry).change
    return catalog.entries.get((change.a.run_id, entry.experiment)) if change else None
