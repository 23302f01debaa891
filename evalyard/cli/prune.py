"""`evalyard prune`: removes old runs from the store."""

import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Annotated

from cyclopts import Parameter, validators

from evalyard.cli.options import JsonOption, ProjectOption
from evalyard.model.errors import UsageError
from evalyard.project.loading import load_project
from evalyard.results.analysis.retention import Reason, runs_to_keep
from evalyard.results.store.backends.protocol import reporting
from evalyard.results.store.reader import Results
from evalyard.results.store.removal import Removal, plan_removal, remove
from evalyard.results.store.writer import Store
from evalyard.scoring.display import plural

_HOURS = {"h": 1, "hour": 1, "d": 24, "day": 24, "w": 168, "week": 168, "y": 8760, "year": 8760}
_KEPT: dict[Reason, str] = {
    "recent": "recent",
    "live": "still going",
    "labelled": "labelled",
    "accepted": "named by an acceptance",
    "history": "history for --confirm (--drop-history removes these)",
    "unclaimed": "made by version 0.1, and not known to be this project's",
    "referred_to": "referred to by a kept run",
}


def command(
    *,
    older_than: str | None = None,
    keep: Annotated[int | None, Parameter(validator=validators.Number(gte=0))] = None,
    drop_history: bool = False,
    dry: bool = False,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Remove this project's old runs, and the files that no run refers to.

    Parameters
    ----------
    older_than
        Remove runs older than this, such as 12h, 90d, 8w or 1y.
    keep
        Keep each experiment's newest runs, this many. With --older-than, either keeps a run.
    drop_history
        Also remove old runs that --confirm would read.
    dry
        Say what would be removed, and change nothing.
    """
    since = None if older_than is None else datetime.now(UTC) - _age(older_than)
    loaded = load_project(project)
    store = Store.of(loaded)
    if not dry:
        store.recover()
    with Results(store) as results:
        kept = runs_to_keep(
            results, loaded.root, since=since, newest=keep, history=not drop_history
        )
        old = set(results.run_ids()) - kept.keys()
    with reporting(store.place, "pruned"):
        removal = plan_removal(store.place, old)
        if not dry:
            removal = remove(store.place, removal)
    removed = sorted(old if dry else removal.of_runs)
    if as_json:
        sizes = {"files": len(removal.files), "bytes": sum(one.size for one in removal.files)}
        print(json.dumps({"dry": dry, "removed": removed, "kept": kept, **sizes}))
        return 0
    _tell(removed, removal, kept, dry)
    if len(removed) < len(old):
        print("It stopped early, because a run was resumed or labelled meanwhile. Run it again.")
    if since is None and keep is None:
        print("To remove runs, give --older-than or --keep.")
    return 0


def _age(text: str) -> timedelta:
    found = re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]+)?) *([a-z]+?)s?", text.strip().lower())
    if found is None or found[2] not in _HOURS:
        raise UsageError(f"--older-than is {text!r}. Give an age such as 12h, 90d, 8w or 1y.")
    return timedelta(hours=min(float(found[1]) * _HOURS[found[2]], 1000 * _HOURS["year"]))


def _tell(removed: list[str], removal: Removal, kept: dict[str, Reason], dry: bool) -> None:
    if dry:
        print(*removed, sep="\n", end="\n" if removed else "")
    megabytes = sum(one.size for one in removal.files) / 1e6
    print(
        f"{'Would remove' if dry else 'Removed'} {plural(len(removed), 'run')} and "
        f"{plural(len(removal.loose), 'file')} that no run refers to: {megabytes:,.1f} MB."
    )
    counts = Counter(kept.values())
    for reason, words in _KEPT.items():
        if counts[reason]:
            print(f"Kept {plural(counts[reason], 'run')}: {words}.")
