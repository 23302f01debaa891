"""What needs attention, and then each group's experiments side by side."""

from collections import defaultdict
from typing import NamedTuple

from evalyard.model.summary import ExperimentSummary
from evalyard.project.discovery import experiment_files
from evalyard.results.analysis.trends import TrendPoint
from evalyard.viewer import attention, paths
from evalyard.viewer.catalog import Catalog, history, latest
from evalyard.viewer.pages.page import Page
from evalyard.viewer.pages.ranking import ranked_runs


class GroupMember(NamedTuple):
    """An experiment. Its row shows nothing but `summary`, which is of its latest run."""

    summary: ExperimentSummary
    trend: list[TrendPoint]
    """The whole runs of that run's history."""


def page(catalog: Catalog) -> Page:
    gone = without_files(catalog)
    rows, concerns = {}, []
    for name in catalog.stored:  # Both at once, while the catalog still has the summary.
        rows[name] = catalog.kept(member, name)
        concerns += catalog.kept(attention.concerns, name)
    members = {
        group: [rows[name] for name in sorted(names, key=gone.__contains__)]
        for group, names in groups(catalog).items()
    }
    concerns.sort(key=lambda one: one.summary.run.run_id, reverse=True)
    concerns.sort(key=lambda one: (one.summary.experiment in gone, one.gravity))
    ranked = ranked_runs(catalog)
    rankings = {}
    for group, own in members.items():
        run_ids = [one.summary.run.run_id for one in own]
        shared = [one for one in run_ids if one in ranked and run_ids.count(one) > 1]
        rankings[group] = max(shared, default=None)
    context = {
        "concerns": concerns,
        "groups": members,
        "rankings": rankings,
        "gone": gone,
        "runs": catalog.entries,
    }
    return Page(paths.OVERVIEW, "overview", context)


def groups(catalog: Catalog) -> dict[str, list[str]]:
    """Experiments by their first folder, the largest group first. Those in none have no name."""
    found = defaultdict(list)
    for name in catalog.experiments:
        found[name.partition("/")[0] if "/" in name else ""].append(name)
    return dict(sorted(found.items(), key=lambda group: -len(group[1])))


def member(catalog: Catalog, name: str) -> GroupMember:
    entries = catalog.experiments[name]
    run = latest(entries)
    points = (catalog.points[one] for one in (*history(entries, run), run) if one.is_whole)
    trend = [point for point in points if point.pass_at_k]
    return GroupMember(attention.outline(catalog.summary(run)), trend)


def without_files(catalog: Catalog) -> set[str]:
    """The experiments that no file of the project defines any more."""
    files = experiment_files(catalog.project) if catalog.project else {}
    if not files:  # Then its experiments are objects, or its files are somewhere else.
        return set()
    return {
        name
        for name, entries in catalog.stored.items()
        if (entries[-1].settings.matrix or name) not in files
    }
