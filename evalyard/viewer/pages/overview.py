"""Each group's experiments side by side."""

from collections import Counter, defaultdict
from typing import NamedTuple, get_args

from evalyard.model.summary import Verdict
from evalyard.results.trends import TrendPoint
from evalyard.viewer import paths
from evalyard.viewer.catalog import Catalog, Entry, current
from evalyard.viewer.pages.page import Page


class Member(NamedTuple):
    """An experiment. `point` is of its last whole run with a rate, and `latest` is any kind."""

    name: str
    latest: Entry
    point: TrendPoint
    history: list[TrendPoint]
    verdicts: dict[Verdict, int]


def page(catalog: Catalog) -> Page:
    members = {
        group: [member(catalog, name) for name in names] for group, names in groups(catalog).items()
    }
    return Page(paths.OVERVIEW, "overview", {"groups": members})


def groups(catalog: Catalog) -> dict[str, list[str]]:
    """Experiments by their first folder. Those in none come first, under no name."""
    found = defaultdict(list)
    for name in catalog.experiments:
        found[name.partition("/")[0] if "/" in name else ""].append(name)
    return dict(sorted(found.items()))


def member(catalog: Catalog, name: str) -> Member:
    entries = catalog.experiments[name]
    points = (catalog.points[entry] for entry in entries if entry.whole)
    history = [point for point in points if point.pass_at_k]
    point = history[-1] if history else catalog.points[current(entries)[0]]
    counts = Counter(verdict for verdict, _ in catalog.standings(name).values())
    verdicts = {verdict: counts[verdict] for verdict in get_args(Verdict)}
    return Member(name, entries[-1], point, history, verdicts)
