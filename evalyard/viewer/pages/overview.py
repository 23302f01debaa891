"""Each group's experiments side by side."""

from collections import Counter, defaultdict
from typing import NamedTuple, get_args

from evalyard.model.comparison import Comparison
from evalyard.model.summary import Verdict
from evalyard.results.analysis.trends import TrendPoint
from evalyard.viewer import paths, standings
from evalyard.viewer.catalog import Catalog, CatalogEntry, current
from evalyard.viewer.pages.page import Page
from evalyard.viewer.pages.run import previous


class GroupMember(NamedTuple):
    """An experiment. `point`, `change` and `dropped` are of its last whole run with a rate."""

    name: str
    latest: CatalogEntry
    point: TrendPoint
    history: list[TrendPoint]
    evals: dict[str, standings.Standing]
    verdicts: dict[Verdict, int]
    change: Comparison | None
    dropped: bool
    """`--confirm` found the whole suite below its history."""


def page(catalog: Catalog) -> Page:
    members = {
        group: [catalog.kept(member, name) for name in names]
        for group, names in groups(catalog).items()
    }
    return Page(paths.OVERVIEW, "overview", {"groups": members})


def groups(catalog: Catalog) -> dict[str, list[str]]:
    """Experiments by their first folder, the largest group first. Those in none have no name."""
    found = defaultdict(list)
    for name in catalog.experiments:
        found[name.partition("/")[0] if "/" in name else ""].append(name)
    return dict(sorted(found.items(), key=lambda group: -len(group[1])))


def member(catalog: Catalog, name: str) -> GroupMember:
    entries = catalog.experiments[name]
    points = (catalog.points[entry] for entry in entries if entry.whole)
    history = [point for point in points if point.pass_at_k]
    point = history[-1] if history else catalog.points[current(entries)[0]]
    evals = standings.newest(catalog, name)
    counts = Counter(standing.verdict for standing in evals.values())
    verdicts = {verdict: counts[verdict] for verdict in get_args(Verdict)}
    rated = catalog.entries[point.run_id, name]
    summary = catalog.summary(rated)
    change = summary.change if previous(catalog, rated) else None
    dropped = bool(summary.run.findings and summary.run.findings.suite_dropped)
    return GroupMember(name, entries[-1], point, history, evals, verdicts, change, dropped)
