"""One eval, night by night and across experiments."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalyard.viewer import paths
from evalyard.viewer.catalog import Catalog
from evalyard.viewer.eval_history import EvalResult, Turnaround, eval_results, turnarounds
from evalyard.viewer.pages.page import NotFound, Page
from evalyard.viewer.standings import FLAKY_RUNS


class Nights(NamedTuple):
    """An eval's results in one experiment, oldest first."""

    results: list[EvalResult]
    turns: dict[str, Turnaround]
    flaky: bool


def page(catalog: Catalog, eval_id: str) -> Page:
    found = eval_results(catalog.results, list(catalog.entries.values()), [eval_id])
    if not found:
        raise NotFound(eval_id)
    return _page(eval_id, found[eval_id])


def pages(catalog: Catalog, eval_ids: Sequence[str]) -> Iterator[Page]:
    """For an export. An eval that never got an attempt has none."""
    if eval_ids:
        found = eval_results(catalog.results, list(catalog.entries.values()), eval_ids)
        yield from (_page(eval_id, results) for eval_id, results in found.items())


def _page(eval_id: str, results: list[EvalResult]) -> Page:
    by_experiment = defaultdict(list)
    for one in results:
        if not one.entry.bisection:
            by_experiment[one.entry.experiment].append(one)
    experiments = {}
    for name, own in sorted(by_experiment.items()):
        turns = turnarounds(own)
        recent = [turns.get(one.entry.run_id) for one in own if one.entry.is_whole][-FLAKY_RUNS:]
        flaky = sum(not turn.edited for turn in recent[1:] if turn) >= 2
        experiments[name] = Nights(own, turns, flaky)
    context = {
        "eval_id": eval_id,
        "experiments": experiments,
        "bisections": [one.entry for one in reversed(results) if one.entry.bisection],
    }
    return Page(paths.eval_page(eval_id), "eval", context)
