"""Drives an agent in a real sandbox, without the runner."""

import os
from contextlib import asynccontextmanager

from evalyard import AgentContext, TurnInput
from evalyard.adapters.tracing.traces import Traces
from evalyard.gateway.attempt import AttemptGateway, Prices
from evalyard.gateway.live import LiveProvider
from evalyard.model.attempt import AttemptKey
from evalyard.runtime.threads import call
from evalyard.sandboxes.lifecycle.supply import Supply
from tests.coding.programs import sandbox


class Conversation:
    def __init__(self, agent, ctx, trace):
        self.agent, self.ctx, self.trace = agent, ctx, trace
        self.turns = 0

    async def send(self, text, **fields):
        if self.trace:
            self.trace.telemetry.begin_turn(self.turns)
        self.turns += 1
        return await self.agent.send(TurnInput(text=text, **fields), self.ctx)


@asynccontextmanager
async def conversation(agent, backend=None, *, provider=None, prepare=None, **settings):
    """The programs are on the sandbox's PATH, so nothing is installed.

    `provider` gives what answers the gateway's calls, and `prepare` stands for an eval's setup.
    """
    async with (
        Supply(backend or sandbox(), run_id="test", store=os.devnull, lifetime=300) as supply,
        Traces(None, print) as traces,
    ):
        box = await supply.take()
        trace = await traces.open(agent, box, AttemptKey("test", "test", "test", 0))
        telemetry = trace and trace.telemetry
        live = LiveProvider()
        gateway = AttemptGateway(live, Prices({}, print))
        if provider:
            gateway.provider = provider(gateway)
        ctx = AgentContext(
            eval_id="test", sandbox=box, telemetry=telemetry, gateway=gateway, **settings
        )
        try:
            if prepare:
                await prepare(box)
            await call(agent.setup, ctx)
            yield Conversation(agent, ctx, trace)
        finally:
            if agent.teardown:
                await agent.teardown(ctx)
            if trace:
                await trace.close()
            gateway.close()
            await live.close()


def calls(turn):
    """Each call's canonical or own name, with its status."""
    statuses = {it.call_id: it.status for it in turn.events if it.type == "action.result"}
    called = [event for event in turn.events if event.type == "action.called"]
    return [(call.tool or call.name, statuses.get(call.call_id, "pending")) for call in called]


def of_type(turn, type):
    return [event for event in turn.events if event.type == type]
