"""Everything orders runs by id, so a new id must follow those stored, whatever the clocks said."""

import re
from datetime import datetime, timedelta

from evalyard.results.store import layout
from evalyard.results.store.backends.protocol import reporting
from evalyard.results.store.writer import Store

_RUN_ID = re.compile(r"(\d{8}-\d{6}-\d{3})([0-9a-f]{6})")
_TIME = "%Y%m%d-%H%M%S-%f"


def after_stored_runs(run_id: str, store: Store) -> str:
    """This new id or, if a stored one is as late, the same with the millisecond after that."""
    with reporting(store.place, "read"):
        # Journals first: one that ends meanwhile has its Parquet file in place by then.
        names = layout.journals(store.place)
        names += [entry.name for entry in store.place.entries(f"{layout.RESULTS}/runs")]
    stored = (_RUN_ID.fullmatch(layout.run_of(name)) for name in names)
    newest = max((found[1] for found in stored if found), default="")
    new = _RUN_ID.fullmatch(run_id)
    if new is None or new[1] > newest:
        return run_id
    later = datetime.strptime(newest, _TIME) + timedelta(milliseconds=1)
    return f"{later.strftime(_TIME)[:-3]}{new[2]}"
