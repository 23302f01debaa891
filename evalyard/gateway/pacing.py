"""When the next call to one model may be sent. It does no I/O and is told the time.

A call must pass every bucket there is: the limits that the config states, those that response
headers announce, and a pace that is learned from refusals.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

PATIENCE = 180.0
"""After this many seconds of nothing but refusals, a limit is not expected to lift."""
LONGEST_WAIT = 900.0
"""Nor is one whose `Retry-After` is longer than this."""

Amounts = dict[str, float]
"""By unit: requests, tokens, input-tokens and output-tokens."""

_HEADERS = {
    "x-ratelimit-{}-requests": "requests",
    "x-ratelimit-{}-tokens": "tokens",
    "anthropic-ratelimit-requests-{}": "requests",
    "anthropic-ratelimit-tokens-{}": "tokens",
    "anthropic-ratelimit-input-tokens-{}": "input-tokens",
    "anthropic-ratelimit-output-tokens-{}": "output-tokens",
}
_LIMIT_HEADERS = [(n.format("limit"), n.format("remaining"), unit) for n, unit in _HEADERS.items()]
_ABOUT_TOKENS = re.compile(r"tokens?[ _-]?(per|rate|limit|count)|\bTPM\b|\"tokens\"", re.IGNORECASE)
_MARGIN = 0.99
# A refusal adds 1 to the pressure, and other calls relieve it, so stray refusals change little.
_CROWDED = 3.5


class Ticket(NamedTuple):
    """A call that was let through."""

    at: float
    size: int
    cost: Amounts
    sent: Amounts
    """The total of all calls up to and including this one."""

    @property
    def number(self) -> float:
        return self.sent["requests"]


@dataclass
class Bucket:
    """A token bucket, in which up to `burst` can be saved beside the next call's own cost."""

    unit: str
    rate: float
    burst: float
    at: float
    level: float = math.inf

    def delay(self, cost: Amounts, now: float) -> float:
        amount = self.amount(cost)
        self.level = min(self.level + (now - self.at) * self.rate, self.burst + amount)
        self.at = now
        return (amount - self.level) / self.rate

    def amount(self, cost: Amounts) -> float:
        """An estimate can be far too high, as for an image, so none exceeds a minute's worth."""
        return min(cost[self.unit], self.rate * 60)


@dataclass
class LearnedPace:
    """A limit that only refusals reveal.

    The provider's allowance is empty at each refusal, so what it accepted between two of them,
    divided by the time, is its rate. The first phase doubles the pace about once a second, to find
    the second refusal. The steady phase starts just under the measured rate and creeps up.
    """

    bucket: Bucket
    base: float
    since: float
    steady: bool = False
    floor: float = 0.0
    """What stray refusals cannot push `base` below."""
    caution: int = 100
    """The number of calls after which the steady phase has doubled the pace."""
    calls: int = 0
    accepted: float = 0.0

    def sent(self, cost: Amounts) -> None:
        bucket, amount = self.bucket, cost[self.bucket.unit]
        self.calls += 1
        self.accepted += amount
        if self.steady:
            growth = self.calls / self.caution
            bucket.rate = self.base * (0.96 + 0.25 * growth + 0.8 * growth**3)
        else:
            step = min(max(0.06 * bucket.rate, 0.7 * amount), 1.5 * amount)
            bucket.rate += min(step, bucket.rate)
        bucket.burst = bucket.rate * 0.05

    def measured(self, refused: Ticket, sent: Amounts) -> float:
        """The provider's rate up to a refused call. What was sent after it is still in doubt."""
        later = sent[self.bucket.unit] - refused.sent[self.bucket.unit]
        return max(self.accepted - later, 0) / max(refused.at - self.since, 1e-3)

    def settle(self, base: float, now: float) -> None:
        self.steady, self.base, self.since, self.calls, self.accepted = True, base, now, 0, 0
        self.floor = max(self.floor, 0.85 * base)
        self.bucket.rate = 0.96 * base

    def ease_off(self, refused: Ticket, measured: float, now: float) -> None:
        """One refusal in the steady phase: the pace has crept past the limit."""
        bucket = self.bucket
        bucket.level -= bucket.amount(refused.cost)  # It may have counted against the limit.
        if self.calls < 10:
            self.base = max(0.95 * self.base, self.floor)
            return
        self.caution = 300 if measured > 0.8 * bucket.rate else 120
        self.settle(max(min(measured, bucket.rate), self.floor), now)


@dataclass
class Pacer:
    """All that is known about one model's limits at one endpoint."""

    buckets: dict[str, Bucket] = field(default_factory=dict)
    learned: LearnedPace | None = None
    sent: Amounts = field(default_factory=lambda: dict.fromkeys(_HEADERS.values(), 0.0))
    paused_until: float = 0.0
    answered: bool = False
    """The provider has accepted a call."""
    hopeless: bool = False
    """It refuses everything, so calls are no longer held back or retried until one passes."""
    _began: float | None = None
    _refusing_since: float | None = None
    _tokens_per_byte: float = 0.25
    _output_tokens: float = 0.0
    _pressure: float = 0.0
    _last_refused: float = 0
    _last_before_slowing: float = 0
    _last_announced: float = 0

    @classmethod
    def stated(cls, per_minute: Mapping[str, float], now: float) -> "Pacer":
        """One that keeps to these limits, by unit, besides those that it learns."""
        # The first calls are spread out, so that a refusal can come back and hold up the rest.
        buckets = {"opening": Bucket("requests", rate=200, burst=4, at=now)}
        for unit, limit in per_minute.items():
            buckets[f"stated {unit}"] = Bucket(unit, limit / 60 * _MARGIN, limit / 120, now)
        return cls(buckets)

    def admit(self, size: int, now: float) -> Ticket | float:
        """A ticket for a request of `size` bytes, or the seconds after which to ask again."""
        cost = _amounts(size * self._tokens_per_byte, self._output_tokens)
        buckets = list(self.buckets.values())
        if self.learned:
            buckets.append(self.learned.bucket)
        if not self.hopeless:
            delay = max([self.paused_until - now, *(one.delay(cost, now) for one in buckets)])
            if delay > 1e-6:
                return delay
            for bucket in buckets:
                bucket.level -= bucket.amount(cost)
        if self.learned:
            self.learned.sent(cost)
            if self.learned.calls > 10 * self.learned.caution:
                self.learned = None
        if opening := self.buckets.get("opening"):
            opening.rate += 2
        if self._began is None:
            self._began = now
        self.sent = {unit: total + cost[unit] for unit, total in self.sent.items()}
        return Ticket(now, size, cost, self.sent)

    def accepted(self, ticket: Ticket, headers: Mapping[str, str], now: float) -> None:
        """The provider has begun to answer."""
        self.answered, self.hopeless, self._refusing_since = True, False, None
        if opening := self.buckets.get("opening"):
            opening.burst += 1
            opening.level += 1
            if opening.burst > 200:
                del self.buckets["opening"]
        self._read_headers(ticket, headers, now)

    def used(self, ticket: Ticket, input_tokens: int, output_tokens: int) -> None:
        """What a call really took, which corrects its estimate and those to come."""
        self._tokens_per_byte += 0.2 * (input_tokens / max(ticket.size, 1) - self._tokens_per_byte)
        self._output_tokens += 0.2 * (output_tokens - self._output_tokens)
        if stated := self.buckets.get("stated tokens"):
            stated.level += stated.amount(ticket.cost) - input_tokens - output_tokens

    def refused(
        self,
        ticket: Ticket,
        headers: Mapping[str, str],
        reason: str,
        retry_after: float | None,
        now: float,
    ) -> float:
        """The provider refused a call for a rate limit. Gives the seconds that it should wait."""
        if self._refusing_since is None:
            self._refusing_since = now
        lasted = now - self._refusing_since
        wait = min(max(1.0, lasted / 2), 30) if retry_after is None else retry_after
        if lasted > PATIENCE or wait > LONGEST_WAIT:
            self.hopeless = True
            return wait
        self._read_headers(ticket, headers, now)
        learned = self.learned
        if ticket.number <= self._last_before_slowing:  # The pace has answered this already.
            if now < self.paused_until:
                self.paused_until = max(self.paused_until, now + wait)
            return wait
        if learned:
            learned.accepted -= ticket.cost[learned.bucket.unit]
        between = max(ticket.number - self._last_refused - 1, 0)
        self._last_refused = max(self._last_refused, ticket.number)
        relief = self._relief(headers)
        self._pressure = max(self._pressure - relief * between, 0) + 1
        if self._pressure >= _CROWDED:
            self._slow_down(ticket, "tokens" if _ABOUT_TOKENS.search(reason) else "requests", now)
            self.paused_until = max(self.paused_until, now + wait)
        elif learned and learned.steady:
            learned.ease_off(ticket, learned.measured(ticket, self.sent), now)
        return wait

    def _relief(self, headers: Mapping[str, str]) -> float:
        """What each call between two refusals takes off the pressure."""
        if any(headers.get(remaining) == "0" for _, remaining, _ in _LIMIT_HEADERS):
            return 0.1  # This refusal is no stray one.
        if self.learned is None:
            return 0.4
        # While the pace doubles, it will soon be far enough above the limit to leave no doubt.
        return 0.1 if self.learned.steady else 0.75

    def _slow_down(self, ticket: Ticket, unit: str, now: float) -> None:
        """Refusals come thick and fast, so the limit is real and the pace is well above it."""
        self._pressure, self._last_before_slowing = 0, self.sent["requests"]
        learned, one_call = self.learned, max(ticket.cost[unit], 1)
        if learned is None or learned.bucket.unit != unit:
            # Most limits are by the minute, so at least what was sent is allowed each minute.
            assert self._began is not None
            rate = max(self.sent[unit] / max(now - self._began, 60), one_call / 2)
        elif learned.steady:  # The limit has changed, so it is measured again.
            rate = learned.base
        elif learned.measured(ticket, self.sent) >= learned.base / 2:
            learned.settle(learned.measured(ticket, self.sent), now)
            return
        else:
            rate = learned.base / 2
        rate = max(rate, one_call / 30)
        self.learned = LearnedPace(Bucket(unit, rate, burst=0, at=now), rate, now)

    def _read_headers(self, ticket: Ticket, headers: Mapping[str, str], now: float) -> None:
        if ticket.number < self._last_announced:
            return
        for limit_name, remaining_name, unit in _LIMIT_HEADERS:
            if limit_name not in headers:
                continue
            limit, remaining = _number(headers[limit_name]), _number(headers.get(remaining_name))
            if not limit or remaining is None:
                continue
            self._last_announced = ticket.number
            before = self.buckets.get(limit_name)
            rate, burst = limit / 60 * _MARGIN, max(remaining, before.burst if before else 0)
            level = remaining + rate * (now - ticket.at) - (self.sent[unit] - ticket.sent[unit])
            reserve = min(burst / 10, rate / 2)  # Calls do not arrive as evenly as they leave.
            self.buckets[limit_name] = Bucket(unit, rate, burst, now, level - reserve)


def _amounts(input_tokens: float, output_tokens: float) -> Amounts:
    return {
        "requests": 1,
        "tokens": input_tokens + output_tokens,
        "input-tokens": input_tokens,
        "output-tokens": output_tokens,
    }


def _number(header: str | None) -> float | None:
    """Azure says -1 for a limit that it does not know."""
    return float(header) if header and re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", header) else None
