"""Whose the first release's runs are, in a store that projects share. They name no project."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path

from evalyard.results.store import layout, staging
from evalyard.results.store.backends.protocol import Entry, StoreBackend
from evalyard.results.store.engine import fetch_all
from evalyard.runtime.repositories import has_history, known_commits, top_of


def made_elsewhere(
    place: StoreBackend, root: Path, run_ids: Collection[str], files: Sequence[Entry]
) -> frozenset[str]:
    """Those at a commit that the project's repository lacks, or with none of its eval files."""

    def fetch(table: str) -> tuple[Path, ...]:
        of_table = (one for one in files if layout.table_of(one.name) == table)
        return tuple(place.fetch([one for one in of_table if layout.run_of(one.name) in run_ids]))

    return _made_elsewhere(root, fetch("runs"), fetch("sources"))


@lru_cache(maxsize=8)
def _made_elsewhere(
    root: Path, runs: tuple[Path, ...], sources: tuple[Path, ...]
) -> frozenset[str]:
    """A run opens the store many times, and these files never change."""
    eval_files = defaultdict(list)
    query = f"select run_id, file from ({staging.select('sources', sources, [])})"
    for run_id, file in fetch_all(query):
        eval_files[run_id].append(root / file)
    others = {run_id for run_id, paths in eval_files.items() if not any(map(Path.exists, paths))}
    top = top_of(root)
    if top and has_history(top):
        rows = staging.select("runs", runs, [])
        query = f"select run_id, git_commit from ({rows}) where git_commit is not null"
        commits = dict(fetch_all(query))
        known = known_commits(top, set(commits.values()))
        others |= {run_id for run_id, commit in commits.items() if commit not in known}
    return frozenset(others)
