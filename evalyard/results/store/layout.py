"""The names of a store's files."""

import hashlib
import re
from collections.abc import Callable, Iterable
from urllib.parse import quote, unquote

from evalyard.results.store.backends.protocol import Entry, StoreBackend

JOURNALS = "journal"
RESULTS = "results"
SAMPLES = "samples"
_IN_JOURNAL = re.compile(rf"({JOURNALS}/[^./]+\.[\w-]+\.[0-9a-f]{{8}})/[^/]+")
_OURS = re.compile(
    rf"{RESULTS}/\w+/[^./]+(\.[\w-]+){{1,2}}\.[0-9a-f]{{8}}\.parquet"
    rf"|{SAMPLES}/[^./]+/\d{{19}}-[0-9a-f]{{8}}\.json"
)
_OWNER = re.compile(r"\.([0-9a-f]{8})(\.parquet)?$")


def journal_folder(run_id: str, experiment: str) -> str:
    return f"{JOURNALS}/{_stem(run_id, experiment)}"


def record_file(journal: str) -> str:
    """A journal counts for exactly as long as this file, the run's record, is there."""
    return f"{journal}/run.json"


def parquet_file(table: str, run_id: str, experiment: str, project: str | None = None) -> str:
    """Each has one name, so writing it again can never give a row twice.

    That of `runs` has the project's id in it, so that no file is opened to find a project's runs.
    """
    stem = _quoted(run_id) if table == "sources" else _stem(run_id, experiment)
    if table == "runs" and project:
        start, _, digest = stem.rpartition(".")
        stem = f"{start}.{safe(project)}.{digest}"
    return f"{RESULTS}/{table}/{stem}.parquet"


def labels_file(run_id: str, unique: str) -> str:
    return f"{RESULTS}/labels/{_quoted(run_id)}.{unique}.parquet"


def samples_folder(run_id: str) -> str:
    return f"{SAMPLES}/{_quoted(run_id)}"


def former_ids_file(project: str) -> str:
    return f"projects/{safe(project)}.json"


def run_of(name: str) -> str:
    """The id of the run that a Parquet file, a journal or a sample belongs to."""
    return unquote(name.split("/")[1 if name.startswith(SAMPLES) else -1].partition(".")[0])


def part_of(name: str) -> str:
    """Equal for the files and the journal of one experiment in one run. Else it is the run's id."""
    found = _OWNER.search(name) if table_of(name) != "labels" else None
    return f"{run_of(name)}/{found[1]}" if found else run_of(name)


def parts_of(names: Iterable[str]) -> set[str]:
    """Each `part_of` that belongs with these journals and files of `runs`."""
    return {part for name in names for part in (part_of(name), run_of(name))}


def is_ours(name: str) -> bool:
    """Whether only Evalyard would give a Parquet file or a sample this name."""
    return _OURS.fullmatch(name) is not None


def table_of(name: str) -> str:
    return name.split("/")[-2]


def project_of(name: str) -> str | None:
    """The project's id in the name of a file of `runs`."""
    parts = name.rpartition("/")[2].split(".")
    return parts[2] if len(parts) == 5 else None


def parquet_files(place: StoreBackend, experiment: str | None = None) -> list[Entry]:
    entries = place.entries(RESULTS, owned_by(experiment))
    return [one for one in entries if one.name.endswith(".parquet") and "/." not in one.name]


def run_ids(place: StoreBackend) -> set[str]:
    """Those of every project."""
    # Journals first: one that ends meanwhile has its Parquet file in place by then.
    names = journals(place) + [entry.name for entry in place.entries(f"{RESULTS}/runs")]
    return set(map(run_of, names))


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
