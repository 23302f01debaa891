"""The real pacer in simulated time, and the queue around it."""

import time

import pytest

from evalyard.gateway.pacing import PATIENCE, Pacer, Ticket
from evalyard.gateway.queues import CallQueue
from tests.gateway.simulation import Provider, simulate

TOKENS = {"unit": "tokens", "per_minute": 550_000, "burst": 55_000}


@pytest.mark.parametrize("at_once", [16, 64])
@pytest.mark.parametrize(
    "provider",
    [
        {},
        {"headers": True},
        {"charges_refusals": True},
        {"charges_refusals": True, "headers": True},
        {"others": 0.5, "headers": True},
        {"burst": 20},
        TOKENS,
        TOKENS | {"headers": True},
    ],
    ids=str,
)
def test_a_limit_is_learned_and_used_in_full(provider, at_once):
    time_over_ideal, refused = simulate(Provider(**provider), at_once=at_once)
    assert time_over_ideal < 1.05 and refused < 0.05


def test_a_limit_by_the_calendar_minute_is_learned_too():
    time_over_ideal, refused = simulate(Provider(burst=500, window=True), conversations=200)
    assert time_over_ideal < 1.1 and refused < 0.05


@pytest.mark.parametrize(
    ("provider", "stated"), [({}, {"requests": 500}), (TOKENS, {"tokens": 550_000})]
)
def test_a_stated_limit_is_never_exceeded(provider, stated):
    time_over_ideal, refused = simulate(Provider(**provider), stated=stated)
    assert time_over_ideal < 1.1 and refused == 0


def test_stray_refusals_cost_little_more_than_their_own_waits():
    time_over_ideal, _ = simulate(Provider(per_minute=1e6, burst=1e4, stray=0.05))
    assert time_over_ideal < 1.5


@pytest.mark.parametrize(
    ("name", "remaining", "held"),
    [
        ("anthropic-ratelimit-input-tokens-{}", "0", True),
        ("anthropic-ratelimit-requests-{}", "0", True),
        ("x-ratelimit-{}-tokens", "50", False),
        ("x-ratelimit-{}-tokens", "-1", False),
        ("x-ratelimit-{}-tokens", "soon", False),
    ],
)
def test_headers_hold_calls_back_only_when_nothing_remains(name, remaining, held):
    pacer = Pacer.stated({}, 0)
    headers = {name.format("limit"): "60", name.format("remaining"): remaining}
    pacer.accepted(pacer.admit(100, 0), headers, 0)
    assert isinstance(pacer.admit(100, 0), Ticket) is not held


def test_a_provider_that_only_refuses_is_given_up_until_it_accepts_again():
    pacer, now, refusals = Pacer.stated({}, 0), 0, 0
    while not pacer.hopeless:
        ticket = pacer.admit(100, now)
        if isinstance(ticket, Ticket):
            pacer.refused(ticket, {}, "", None, now)
            refusals += 1
        else:
            now += ticket
    assert PATIENCE < now < 2 * PATIENCE and refusals < 50
    pacer.accepted(pacer.admit(100, now), {}, now)
    assert not pacer.hopeless


def test_queues_that_share_a_file_share_one_allowance(tmp_path):
    pacers = [Pacer.stated({"requests": 0.5}, time.monotonic()) for _ in range(2)]
    first, second = map(CallQueue, pacers)
    for queue in (first, second):
        queue.pacer.attach(tmp_path / "pace")
    assert isinstance(first.join(1), Ticket)
    waiting = second.join(1)
    assert not isinstance(waiting, Ticket) and waiting.cancel()
    first.pacer.close()
    second.pacer.close()


def test_calls_leave_in_order_of_arrival_and_a_retry_does_not_hold_them_up():
    queue = CallQueue(Pacer(paused_until=time.monotonic() + 3600))
    retry, *tickets = [queue.join(1, retry_in=3600), *(queue.join(1) for _ in range(5))]
    tickets.pop(2).cancel()
    with queue.pacer.locked() as pacer:
        pacer.paused_until = 0
    assert [ticket.result(60).number for ticket in tickets] == [1, 2, 3, 4]
    assert retry.cancel()
