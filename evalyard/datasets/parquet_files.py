"""Parquet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from evalyard.datasets.files import MAX_BYTES, BadData, too_large

_BYTES_PER_CELL = 8


def read_parquet(file: Path) -> list[dict[str, Any]]:
    try:
        with file.open("rb") as stream:
            batches = list(_batches(pyarrow.parquet.ParquetFile(stream)))
        return [row for batch in batches for row in batch.to_pylist()]
    except (pyarrow.ArrowException, ValueError) as error:
        raise BadData(f"not valid Parquet: {error}") from None


def _batches(parquet: pyarrow.parquet.ParquetFile) -> Iterator[pyarrow.RecordBatch]:
    """Counts as it unpacks, since a small file can repeat one long value many times."""
    names = parquet.schema_arrow.names
    if len(set(names)) < len(names):
        raise BadData("two columns have the same name. Rename one.")
    if parquet.metadata.num_rows * len(names) * _BYTES_PER_CELL > MAX_BYTES:
        raise too_large()
    size = 0
    for batch in parquet.iter_batches(batch_size=256):
        size += batch.nbytes
        if size > MAX_BYTES:
            raise too_large()
        yield batch
