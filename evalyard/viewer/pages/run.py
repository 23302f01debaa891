"""One experiment's part in a run, whole or in slices."""

from evalyard.model.errors import UsageError
from evalyard.results.analysis.judged import has_judged
from evalyard.results.analysis.summary import summarise_experiment
from evalyard.viewer import paths, standings
from evalyard.viewer.catalog import Catalog, CatalogEntry
from evalyard.viewer.eval_history import eval_results
from evalyard.viewer.grid import Grid
from evalyard.viewer.pages.page import NotFound, Page
from evalyard.viewer.pages.ranking import ranked_runs


def page(catalog: Catalog, entry: CatalogEntry) -> Page:
    if entry.bisection:
        eval_id = entry.bisection.eval_id
        results = eval_results(catalog.results, [entry], [eval_id])[eval_id]
        return Page(paths.run(entry), "bisection", {"run": entry, "results": results})
    summary = catalog.summary(entry)
    entries = catalog.experiments[entry.experiment]
    at = entries.index(entry)
    grid = Grid(catalog, entry.experiment, standings.in_run(catalog, entry))
    context = {
        "summary": summary,
        "run": summary.run,
        "grid": grid,
        "slices": ["tag", *grid.columns] if grid.tags else list(grid.columns),
        "has_judges": has_judged(catalog.results, entry.run_id, entry.experiment),
        "is_ranked": entry.run_id in ranked_runs(catalog),
        "previous": previous(catalog, entry),
        "older": entries[at - 1] if at else None,
        "newer": next(iter(entries[at + 1 :]), None),
    }
    return Page(paths.run(entry), "run", context)


def slices_page(catalog: Catalog, entry: CatalogEntry, by: str) -> Page:
    """What `report --by` prints."""
    results, record = catalog.results.of(entry.experiment), catalog.record(entry)
    try:
        summary = summarise_experiment(results, record, by, trends=False).summary
    except UsageError:
        raise NotFound(by) from None
    return Page(paths.slices(entry, by), "slices", {"summary": summary, "run": entry})


def previous(catalog: Catalog, entry: CatalogEntry) -> CatalogEntry | None:
    """The run that this one's summary compares it with, if the site has that run."""
    change = catalog.summary(entry).change
    return catalog.entries.get((change.a.run_id, entry.experiment)) if change else None
