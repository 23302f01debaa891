"""Everything orders runs by id, so a new id must follow those stored, whatever the clocks said."""

import re
from dataclasses import replace
from datetime import datetime, timedelta

from evalyard.project.plan import Plan
from evalyard.results.store import layout
from evalyard.results.store.backends.protocol import reporting
from evalyard.results.store.writer import Store

_RUN_ID = re.compile(r"(\d{8}-\d{6}-\d{3})([0-9a-f]{6})")
_TIME = "%Y%m%d-%H%M%S-%f"


def after_stored_runs(plan: Plan) -> Plan:
    """A new run's plan. If a stored id is as late as its own, it gets the next millisecond."""
    store = Store(plan.project.store)
    with reporting(store.place, "read"):
        stored = map(_RUN_ID.fullmatch, layout.run_ids(store.place))
    newest = max((found[1] for found in stored if found), default="")
    new = _RUN_ID.fullmatch(plan.run_id)
    if new is None or new[1] > newest:
        return plan
    later = datetime.strptime(newest, _TIME) + timedelta(milliseconds=1)
    return replace(plan, run_id=f"{later.strftime(_TIME)[:-3]}{new[2]}")
