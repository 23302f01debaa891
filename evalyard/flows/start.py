"""Carries out a plan in this process, importing Prefect only if there is an attempt to make."""

from collections.abc import Sequence

from evalyard.flows.connection import connect
from evalyard.flows.pending import PendingAttempts
from evalyard.flows.run import hold_session
from evalyard.flows.sharding.choice import stand_by
from evalyard.model.summary import RunSummary
from evalyard.project.plan import Plan
from evalyard.reporters.console import Console
from evalyard.runtime.collector import paused_collector
from evalyard.runtime.loop import run_loop


def carry_out(plan: Plan, agendas: Sequence[PendingAttempts], console: Console) -> RunSummary:
    if not any(agenda.has_work for agenda in agendas):
        return run_loop(hold_session(plan, agendas, console, None))
    stand_by(plan)
    with connect() as feed:
        with paused_collector():
            from evalyard.flows.launch import run_flows
        return run_loop(run_flows(plan, agendas, console, feed))
