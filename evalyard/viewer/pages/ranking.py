"""The experiments of one run, ranked."""

from collections import Counter

from evalyard.results.analysis.summary import summarise
from evalyard.viewer import paths
from evalyard.viewer.catalog import Catalog
from evalyard.viewer.pages.page import Page


def ranked_runs(catalog: Catalog) -> set[str]:
    """The ids of the runs in which the site has several experiments."""
    counts = Counter(run_id for run_id, _ in catalog.entries)
    return {run_id for run_id, count in counts.items() if count > 1}


def page(catalog: Catalog, run_id: str) -> Page:
    summary = summarise(catalog.results, run_id, trends=False)
    context = {
        "board": summary.leaderboard,
        "parts": {one.experiment: one for one in summary.experiments},
        "run": summary.experiments[0].run,
        "runs": catalog.entries,
    }
    return Page(paths.ranking(run_id), "ranking", context)
