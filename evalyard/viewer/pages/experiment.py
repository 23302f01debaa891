"""One experiment over time: where each of its evals stands, and all its runs."""

from evalyard.viewer import paths
from evalyard.viewer.catalog import Catalog
from evalyard.viewer.grid import Grid
from evalyard.viewer.pages.overview import member
from evalyard.viewer.pages.page import Page


def page(catalog: Catalog, name: str) -> Page:
    about = catalog.kept(member, name)
    context = {
        "member": about,
        "runs": [(entry, catalog.points[entry]) for entry in reversed(catalog.experiments[name])],
        "grid": Grid(catalog.results, name, about.evals),
    }
    return Page(paths.experiment(name), "experiment", context)
