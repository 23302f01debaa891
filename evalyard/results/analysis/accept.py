"""Taking an eval's present behaviour as the new normal. The store keeps each such decision."""

import uuid
from collections.abc import Sequence

from evalyard.model.base import StoredModel
from evalyard.model.errors import StoreError, UsageError
from evalyard.project.selection import select, select_experiments
from evalyard.results.analysis.history import newest_verdicts
from evalyard.results.store.backends.protocol import reporting
from evalyard.results.store.reader import Results
from evalyard.results.store.writer import Store

FOLDER = "accepted"


class Acceptance(StoredModel):
    """While the eval has this hash, its history starts at this run and its failures are known."""

    experiment: str
    eval_id: str
    eval_hash: str
    run_id: str


class AcceptDecision(StoredModel):
    """The content of one file. Each decision has its own, so that none can overwrite another."""

    accepted: tuple[Acceptance, ...]


def accept(
    results: Results, filters: Sequence[str] | None, experiment: str | None = None
) -> AcceptDecision:
    """Accepts the chosen evals wherever their newest verdict is `failed` or `errored`.

    With `None` for `filters` it accepts every eval, passing or not: the suite's new normal.
    """
    stored = [row["experiment"] for row in results.rows("select distinct experiment from runs")]
    if not stored:
        raise UsageError(f"There are no runs in {results.store.location}. Try `evalyard run`.")
    experiments = select_experiments(sorted(stored), experiment)
    newest = {name: newest_verdicts(results, name) for name in experiments}
    known = {eval_id for evals in newest.values() for eval_id in evals}
    chosen = set(select(known, filters or ()))
    decision = AcceptDecision(
        accepted=tuple(
            Acceptance(experiment=name, eval_id=eval_id, eval_hash=one.eval_hash, run_id=one.run_id)
            for name, evals in newest.items()
            for eval_id, one in sorted(evals.items())
            if eval_id in chosen and (filters is None or one.verdict in ("failed", "errored"))
        )
    )
    if decision.accepted:
        place = results.store.place
        with reporting(place, "written"):
            place.write(f"{FOLDER}/{uuid.uuid4().hex}.json", decision.model_dump_json().encode())
    return decision


def acceptances(store: Store, experiment: str) -> dict[str, Acceptance]:
    """The newest acceptance of each eval."""
    with reporting(store.place, "read"):
        names = [entry.name for entry in store.place.entries(FOLDER)]
        found = [one for name in names if name.endswith(".json") for one in _read(store, name)]
    found.sort(key=lambda one: one.run_id)
    return {one.eval_id: one for one in found if one.experiment == experiment}


def _read(store: Store, name: str) -> tuple[Acceptance, ...]:
    try:
        return AcceptDecision.model_validate_json(store.place.read(name) or b"").accepted
    except ValueError:
        raise StoreError(
            f"{store.location}/{name} is damaged. Remove it, and accept its evals again."
        ) from None
