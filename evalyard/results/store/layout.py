"""The names of a store's files."""

import hashlib
import re
from collections.abc import Callable
from urllib.parse import quote, unquote

from evalyard.results.store.backends.protocol import Entry, StoreBackend

JOURNALS = "journal"
RESULTS = "results"
_IN_JOURNAL = re.compile(rf"({JOURNALS}/[^./]+\.[\w-]+\.[0-9a-f]{{8}})/[^/]+")
_OWNER = re.compile(r"\.([0-9a-f]{8})(\.parquet)?$")


def journal_folder(run_id: str, experiment: str) -> str:
    return f"{JOURNALS}/{_stem(run_id, experiment)}"


def record_file(journal: str) -> str:
    """A journal counts for exactly as long as this file, the run's record, is there."""
    return f"{journal}/run.json"


def parquet_file(table: str, run_id: str, experiment: str) -> str:
    """Each has one name, so writing it again can never give a row twice."""
    stem = _quoted(run_id) if table == "sources" else _stem(run_id, experiment)
    return f"{RESULTS}/{table}/{stem}.parquet"


def labels_file(run_id: str, unique: str) -> str:
    return f"{RESULTS}/labels/{_quoted(run_id)}.{unique}.parquet"


def samples_folder(run_id: str) -> str:
    return f"samples/{_quoted(run_id)}"


def run_of(name: str) -> str:
    """The id of the run that a Parquet file belongs to."""
    return unquote(name.rpartition("/")[2].partition(".")[0])


def owned_by(experiment: str | None) -> Callable[[str], bool]:
    """Tells by its name whether a Parquet file or a journal may hold this experiment's rows."""
    own = None if experiment is None else _digest(experiment)

    def may_hold(name: str) -> bool:
        found = own and _OWNER.search(name)
        return not found or found[1] == own

    return may_hold


def safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", text)[:80]


def journals(place: StoreBackend, experiment: str | None = None) -> list[str]:
    """The journals' folders. Anything else that lies among them is not ours to touch."""
    entries = place.entries(JOURNALS, owned_by(experiment))
    matches = (_IN_JOURNAL.fullmatch(entry.name) for entry in entries)
    return sorted({match[1] for match in matches if match})


def segments(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.name.endswith(".jsonl")]


def _stem(run_id: str, experiment: str) -> str:
    return f"{_quoted(run_id)}.{safe(experiment)}.{_digest(experiment)}"


def _digest(experiment: str) -> str:
    return hashlib.sha256(experiment.encode()).hexdigest()[:8]


def _quoted(run_id: str) -> str:
    return quote(run_id, safe="").replace(".", "%2E")
