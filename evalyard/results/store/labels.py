"""Writes labels, and remembers the samples that were drawn for labelling.

Each write is a new file, so that two people who label at once lose nothing.
"""

import json
import time
import uuid
from collections.abc import Sequence

from pydantic_core import to_json

from evalyard.model.labels import Label
from evalyard.results.store import layout
from evalyard.results.store.backends.protocol import reporting
from evalyard.results.store.engine import borrow, file_list, literal
from evalyard.results.store.schema import FORMAT_KEY, FORMAT_VERSION, LABELS
from evalyard.results.store.writer import Store

_OPTIONS = f"format parquet, kv_metadata {{{FORMAT_KEY}: '{FORMAT_VERSION}'}}"


def save_labels(store: Store, labels: Sequence[Label]) -> None:
    """Stores labels of one run. Each replaces any earlier label of its assertion."""
    if not labels:
        return
    place = store.place
    columns = ", ".join(f'"{name}": {literal(kind)}' for name, kind in LABELS.columns.items())
    with reporting(place, "written"), place.scratch_dir() as scratch_dir, borrow() as connection:
        given, written = scratch_dir / "labels.json", scratch_dir / "labels"
        given.write_bytes(b"\n".join(map(to_json, labels)))
        connection.execute(f"""
            copy (
                from read_json({file_list([given])}, format = 'newline_delimited',
                    columns = {{{columns}}}, hive_partitioning = false)
            ) to {literal(written)} ({_OPTIONS})
        """)
        place.publish(written, layout.labels_file(labels[0].run_id, _unique()))


def save_sample(store: Store, run_id: str, label_ids: Sequence[str]) -> None:
    with reporting(store.place, "written"), store.place.scratch_dir():
        store.place.write(f"{layout.samples_folder(run_id)}/{_unique()}.json", to_json(label_ids))


def samples(store: Store, run_id: str) -> list[list[str]]:
    """The `label_id`s of each sample that was drawn from the run, in the order of their draw."""
    with reporting(store.place, "read"):
        entries = store.place.entries(layout.samples_folder(run_id))
        names = [entry.name for entry in entries if entry.name.endswith(".json")]
        return [json.loads(store.place.read(name) or "[]") for name in names]


def _unique() -> str:
    return f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"
