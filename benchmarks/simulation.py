"""Drives a strategy with agents whose pass rates are known, through the loop that runs use."""

import gzip
import json
import random
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from evalyard.flows.strategies.protocol import Strategy, follow


def drive(strategy: Strategy, make_attempts: Callable) -> None:
    """`follow`, for attempts that take no time. Nothing in it waits, so it needs no event loop."""

    async def at_once(side, counts):
        return make_attempts(side, counts)

    with suppress(StopIteration):
        follow(strategy, at_once).send(None)


def play(strategy: Strategy, rate: Callable[[str, str], float], chance: random.Random) -> int:
    """`rate` takes a side and an eval id. Gives how many attempts the strategy asked for."""
    made = 0

    def make_attempts(side, counts):
        nonlocal made
        made += sum(counts.values())
        return [
            (name, "passed" if chance.random() < rate(side, name) else "failed")
            for name, count in counts.items()
            for _ in range(count)
        ]

    drive(strategy, make_attempts)
    return made


def terminal_bench(data: Path) -> list[list[float]]:
    """Each agent's pass rate on each task, held between 2% and 98%. The weakest agent is first."""
    with gzip.open(data / "leaderboards" / "terminal_bench.jsonl.gz") as lines:
        agents = [json.loads(line)["responses"].values() for line in lines]
    rates = [[min(max(t["successes"] / t["trials"], 0.02), 0.98) for t in one] for one in agents]
    return sorted(rates, key=sum)
