"""Conversations against a rate-limited provider in simulated time, paced by the real pacer."""

import heapq
import itertools
import math
import random
from dataclasses import dataclass

from evalyard.gateway.pacing import Pacer, Ticket


@dataclass
class Provider:
    per_minute: float = 500
    burst: float = 50
    unit: str = "requests"
    headers: bool = False
    charges_refusals: bool = False
    window: bool = False
    """It counts by the calendar minute."""
    stray: float = 0.0
    """The share of calls that it refuses at random."""
    others: float = 0.0
    """The share of the limit that other clients take."""

    def __post_init__(self):
        self.level, self.at, self.random = self.burst, 0.0, random.Random(1)
        self.rate = self.per_minute / 60 * (1 - self.others)

    def ask(self, tokens, now):
        """The seconds to wait, or None if it is accepted, and the headers."""
        cost = tokens if self.unit == "tokens" else 1
        if self.window:
            self.level = self.burst if now // 60 > self.at // 60 else self.level
        else:
            self.level = min(self.burst, self.level + (now - self.at) * self.rate)
        self.at, wait = now, None
        if self.random.random() < self.stray:
            return 1, {}
        if self.level < cost:
            self.level = max(self.level - cost * self.charges_refusals, -self.burst)
            wait = math.ceil(60 - now % 60 if self.window else (cost - self.level) / self.rate)
        else:
            self.level -= cost
        headers = {
            f"x-ratelimit-limit-{self.unit}": str(int(self.per_minute)),
            f"x-ratelimit-remaining-{self.unit}": str(max(int(self.level), 0)),
        }
        return wait, headers if self.headers else {}


def simulate(provider, *, at_once=16, conversations=64, turns=10, delay=0.3, trip=0.005, stated=()):
    """Gives the time as a multiple of the ideal, and the share of requests that were refused."""
    pacer, order = Pacer.stated(dict(stated), 0), itertools.count()
    waiting = [(0.0, 1) for _ in range(at_once)]
    answers, unstarted = [], conversations - at_once
    now = refused = paid = spent = 0
    while waiting or answers:
        wake = answers[0][0] if answers else math.inf
        while first := next((one for one in waiting if one[0] <= now), None):
            tokens = 200 * first[1]
            ticket = pacer.admit(4 * tokens, now)
            if not isinstance(ticket, Ticket):
                wake = min(wake, now + min(ticket, 0.1))
                break
            waiting.remove(first)
            wait, headers = provider.ask(tokens, now)
            done = now + trip + (delay if wait is None else 0)
            heapq.heappush(answers, (done, next(order), first[1], ticket, wait, headers))
            wake = min(wake, done)
        now = min([wake, *(start for start, _ in waiting if start > now)])
        while answers and answers[0][0] <= now:
            _, _, turn, ticket, wait, headers = heapq.heappop(answers)
            if wait is not None:
                refused += 1
                reason = f"Rate limit reached on {provider.unit} per min"
                waiting.insert(0, (now + pacer.refused(ticket, headers, reason, wait, now), turn))
                assert not pacer.hopeless
                continue
            pacer.accepted(ticket, headers, now)
            pacer.used(ticket, 200 * turn, 0)
            paid, spent = paid + 1, spent + (200 * turn if provider.unit == "tokens" else 1)
            if turn < turns:
                waiting.append((now, turn + 1))
            elif unstarted:
                unstarted -= 1
                waiting.append((now, 1))
    assert paid == conversations * turns
    ideal = max((spent - provider.burst) / provider.rate, paid * (delay + trip) / at_once)
    return now / ideal, refused / (paid + refused)
