"""Properties of the scheduler, the budget and the limits, with made-up task runs."""

import asyncio
import random
import uuid
from types import SimpleNamespace as Stub

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalyard.flows import limits, scheduler
from evalyard.flows.stops import INTERRUPTED, Budget
from evalyard.model.attempt import AttemptResult
from evalyard.model.run import RunSettings


def result_of(eval_id="e", attempt=0, **fields):
    result = AttemptResult(
        run_id="r", experiment="x", eval_id=eval_id, attempt=attempt, agent="a", **fields
    )
    return result.model_copy(update={"turns": ("one",) if result.outcome else ()})


class Events:
    async def get_ready(self):
        pass

    def sent(self, task_run_id):
        pass


class World:
    """Attempts that take a random time, pass at random and cost a fixed amount."""

    def __init__(self, seed, monkeypatch):
        self.random = random.Random(seed)
        self.results = []
        self.running = self.most_running = 0
        self.started_after_a_pass = []
        monkeypatch.setattr(scheduler, "run_attempt", self.run_attempt)
        monkeypatch.setattr(scheduler, "_RAMP", 0)

    async def run_attempt(self, attempt, services, sink, retries):
        id = attempt.eval.id
        if not attempt.stop_reason:
            if any(one.eval_id == id and one.outcome == "passed" for one in self.results):
                self.started_after_a_pass.append(id)
            self.running += 1
            self.most_running = max(self.most_running, self.running)
            await attempt.unless_stopped(asyncio.sleep(self.random.random() / 200))
            self.running -= 1
        if attempt.stop_reason:
            result = result_of(id, attempt.number, stop_reason=attempt.stop_reason)
        else:
            outcome = self.random.choice(["passed", "failed"])
            result = result_of(id, attempt.number, outcome=outcome, cost_usd=0.1)
        self.results.append(result)
        return result

    def plan(self, concurrency, cap=None, **settings):
        evals = [Stub(id=f"e{n}", sandbox=None, case=Stub(definition=None)) for n in range(8)]
        experiment = Stub(
            id="x", payer="x", evals=evals, settings=RunSettings(agent="a", **settings)
        )
        gateway = Stub(set_budget=lambda payer, left: None)
        services = Stub(plan=Stub(run_id="r"), notice=print, gateway=gateway)
        made = scheduler.Scheduler(
            experiment, services, Events(), None, concurrency=concurrency, budget=Budget(cap)
        )
        return made, [(each, number) for number in range(3) for each in evals]

    def keys(self):
        return sorted((one.eval_id, one.attempt) for one in self.results)


@pytest.mark.parametrize("seed", range(20))
async def test_each_attempt_ends_once_and_early_exit_drops_only_what_has_passed(seed, monkeypatch):
    world = World(seed, monkeypatch)
    concurrency, early_exit = world.random.randint(1, 30), seed % 2 == 0
    made, wanted = world.plan(concurrency, early_exit=early_exit)
    await made.run(wanted)
    assert world.keys() == sorted((each.id, number) for each, number in wanted)
    assert made.stop is None and world.most_running <= concurrency
    passed = {one.eval_id for one in world.results if one.outcome == "passed"}
    dropped = {one.eval_id for one in world.results if one.stop_reason}
    assert dropped <= (passed if early_exit else set())
    assert not (early_exit and concurrency == 1 and world.started_after_a_pass)


@pytest.mark.parametrize("seed", range(10))
async def test_an_interrupt_starts_nothing_more_and_loses_nothing_that_ran(seed, monkeypatch):
    world = World(seed, monkeypatch)
    made, wanted = world.plan(3)
    running = asyncio.create_task(made.run(wanted))
    enough = world.random.randint(1, 15)
    while len(world.results) < enough:
        await asyncio.sleep(0)
    before = len(world.results)
    made.halt(INTERRUPTED)
    await running
    assert world.running == 0 and before <= len(world.results) <= before + 3
    assert len(set(world.keys())) == len(world.results) and made.ending == INTERRUPTED


@pytest.mark.parametrize("seed", range(10))
async def test_a_budget_is_spent_but_overshot_by_less_than_an_attempt(seed, monkeypatch):
    world = World(seed, monkeypatch)
    cap = world.random.uniform(0.05, 2)
    made, wanted = world.plan(world.random.randint(1, 30), cap)
    await made.run(wanted)
    assert cap - 1e-6 <= sum(one.cost_usd for one in world.results) < cap + 0.1
    assert made.stop.reason == "budget"


@given(st.floats(0.01, 100), st.lists(st.floats(0, 5), max_size=20))
def test_all_but_one_of_the_attempts_that_may_run_fit_into_what_is_left(cap, costs):
    budget = Budget(cap)
    for cost in costs:
        budget.record(result_of(outcome="passed", cost_usd=cost))
    assert budget.spent == pytest.approx(sum(costs))
    assert 1 <= budget.most_at_once <= max(1, 8 * len(costs))
    if budget.stop is None:
        assert budget.spent + (budget.most_at_once - 1) * max(costs, default=0) < cap
    else:
        assert budget.spent >= cap - 1e-6


class LimitServer:
    """The five calls of Prefect's client that leases need, for one limit."""

    def __init__(self, limit):
        self.limit, self.leases, self.updated = limit, {}, 0

    async def read_global_concurrency_limit_by_name(self, name):
        taken = sum(self.leases.values())
        return Stub(
            name=name, limit=self.limit, active=True, active_slots=taken, updated=self.updated
        )

    async def increment_concurrency_slots_with_lease(self, names, slots, mode, seconds):
        await asyncio.sleep(0)
        request = httpx.Request("POST", "http://127.0.0.1")
        if sum(self.leases.values()) + slots > self.limit:
            httpx.Response(423, request=request).raise_for_status()
        self.updated += 1
        self.leases[id := uuid.uuid4()] = slots
        return httpx.Response(200, json={"lease_id": str(id)})

    async def update_global_concurrency_limit(self, name, update):
        self.updated += 1

    async def release_concurrency_slots_with_lease(self, id):
        self.updated += 1
        return self.leases.pop(id)

    async def renew_concurrency_lease(self, id, seconds):
        assert id in self.leases


def hasten(monkeypatch, server):
    monkeypatch.setattr(limits, "get_client", lambda: server)
    for name in [
        "FIRST_PAUSE",
        "LONGEST_PAUSE",
        "STAND_BACK",
        "LOOK_EVERY",
        "LOOK_RARELY",
        "TURN",
        "LONG_TURN",
    ]:
        monkeypatch.setattr(limits, f"_{name}", getattr(limits, f"_{name}") / 100)


@pytest.mark.parametrize("limit", [1, 2, 5, 40])
async def test_a_holder_that_never_ends_hands_slots_to_another_process(limit, monkeypatch):
    class Elsewhere(limits.Slots):
        _open = set()  # noqa: RUF012

    hasten(monkeypatch, server := LimitServer(limit))
    async with asyncio.timeout(60), limits.Slots(["api"], lambda: None, print) as holder:
        holder.want(1000)
        while sum(server.leases.values()) < limit:
            await asyncio.sleep(0.001)
        async with Elsewhere(["api"], lambda: None, print) as waiter:
            waiter.want(1000)
            while not waiter.take():
                await asyncio.sleep(0.001)
    assert server.leases == {}


@pytest.mark.parametrize("seed", range(8))
async def test_schedulers_that_share_a_limit_stay_within_it_and_all_finish(seed, monkeypatch):
    world = World(seed, monkeypatch)
    server = LimitServer(world.random.choice([1, 2, 5, 40]))
    hasten(monkeypatch, server)
    plans = [world.plan(20, limits={"api": server.limit}) for _ in range(3)]
    await asyncio.gather(*(made.run(wanted) for made, wanted in plans))
    assert len(world.results) == 3 * 24
    assert world.most_running <= server.limit and server.leases == {}
