"""One experiment over time: where each of its evals stands, and all its runs."""

from evalyard.viewer import paths, standings
from evalyard.viewer.catalog import Catalog, latest
from evalyard.viewer.grid import Grid
from evalyard.viewer.pages.overview import member, without_files
from evalyard.viewer.pages.page import Page


def page(catalog: Catalog, name: str) -> Page:
    entries = catalog.experiments[name]
    run = latest(entries)
    evals = standings.with_flaky_nights(catalog, run, standings.newest(catalog, run))
    summary, trend = catalog.kept(member, name)
    context = {
        "summary": summary,
        "trend": trend,
        "gone": name in without_files(catalog),
        "runs": [(entry, catalog.points[entry]) for entry in reversed(entries)],
        "grid": Grid(catalog, name, evals),
    }
    return Page(paths.experiment(name), "experiment", context)
