"""Whose the first release's runs are, in a store that projects share. They name no project."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from evalyard.results.store import layout, staging
from evalyard.results.store.backends.protocol import Entry, StoreBackend
from evalyard.results.store.engine import fetch_all
from evalyard.runtime.repositories import has_history, known_commits, top_of


class Owners(NamedTuple):
    """Runs by id. Of those in neither set, nothing says whose they are."""

    proven: frozenset[str]
    """The project's repository has their commit, and the project one of their eval files."""
    foreign: frozenset[str]
    """A whole clone lacks their commit, or the project has none of their eval files."""


def sort_old_runs(
    place: StoreBackend, root: Path, run_ids: Collection[str], files: Sequence[Entry]
) -> Owners:
    def fetch(table: str) -> tuple[Path, ...]:
        of_table = (one for one in files if layout.table_of(one.name) == table)
        return tuple(place.fetch([one for one in of_table if layout.run_of(one.name) in run_ids]))

    return _sort(root, fetch("runs"), fetch("sources"))


@lru_cache(maxsize=8)
def _sort(root: Path, runs: tuple[Path, ...], sources: tuple[Path, ...]) -> Owners:
    """A run opens the store many times, and these files never change."""
    eval_files = defaultdict(list)
    query = f"select run_id, file from ({staging.select('sources', sources, [])})"
    for run_id, file in fetch_all(query):
        eval_files[run_id].append(root / file)
    foreign = {run_id for run_id, paths in eval_files.items() if not any(map(Path.exists, paths))}
    if (top := top_of(root)) is None:
        return Owners(frozenset(), frozenset(foreign))
    rows = staging.select("runs", runs, [])
    commits = dict(fetch_all(f"select run_id, git_commit from ({rows}) where git_commit <> ''"))
    known = known_commits(top, set(commits.values()))
    here = {run_id for run_id, commit in commits.items() if commit in known}
    if has_history(top):
        foreign |= commits.keys() - here
    return Owners(frozenset(here - foreign), frozenset(foreign))
