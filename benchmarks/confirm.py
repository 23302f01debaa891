"""Simulates nights of `run --confirm` against the real confirmation logic.

    python -m benchmarks.confirm [--nights 2000] [--seed 0]

Each night is independent: a fresh history is drawn, then some evals are changed. The figures
depend on the seed and not on the machine.
"""

import argparse
import random
from dataclasses import dataclass
from statistics import fmean, quantiles

from benchmarks.simulation import play
from evalyard.flows.strategies.confirm import Inquiry
from evalyard.results.analysis.confirm import Past, Tonight, total
from evalyard.results.analysis.statistics import Score

SUITE = (0.98,) * 140 + (0.8,) * 40 + (0.5,) * 20


@dataclass(frozen=True)
class Scenario:
    rates: tuple[float, ...] = SUITE
    history: int = 10
    runs: int = 1
    broken: int = 0
    """How many of the first nine tenths of the evals drop to `broken_rate`."""
    broken_rate: float = 0.0
    all_drop: float = 0.0


@dataclass(frozen=True)
class Night:
    named: int
    wrongly_failed: bool
    """An eval that was not broken kept its failure, as a regression or otherwise."""
    suite_dropped: bool
    attempts: int


SCENARIOS = {
    "nothing changes": Scenario(),
    "four evals break": Scenario(broken=4),
    "four drop to 30%": Scenario(broken=4, broken_rate=0.3),
    "all drop 2 points": Scenario(all_drop=0.02),
    "all drop 5 points": Scenario(all_drop=0.05),
    "all drop 10 points": Scenario(all_drop=0.10),
    "nothing changes, no history": Scenario(history=0),
    "nothing changes, 1 night of history": Scenario(history=1),
    "nothing changes, 3 nights of history": Scenario(history=3),
    "four break, 3 nights of history": Scenario(broken=4, history=3),
    "nothing changes, 30 nights of history": Scenario(history=30),
    "four drop to 30%, 30 nights of history": Scenario(broken=4, broken_rate=0.3, history=30),
    "nothing changes, 3 runs, 30 nights": Scenario(runs=3, history=30),
    "nothing changes, 20 evals at 90%": Scenario(rates=(0.9,) * 20),
    "two of those 20 break": Scenario(rates=(0.9,) * 20, broken=2),
    "nothing changes, 10 evals at 15%, 30 nights": Scenario(rates=(0.15,) * 10, history=30),
}


def simulate(scenario: Scenario, chance: random.Random) -> Night:
    def score(rate: float) -> Score:
        return Score(sum(chance.random() < rate for _ in range(scenario.runs)), scenario.runs)

    before = {str(i): rate for i, rate in enumerate(scenario.rates)}
    broken = set(chance.sample(list(before)[: len(before) * 9 // 10], scenario.broken))
    now = {
        name: scenario.broken_rate if name in broken else rate - scenario.all_drop
        for name, rate in before.items()
    }
    pasts, tonight = {}, {}
    for name, rate in before.items():
        nights = [score(rate) for _ in range(scenario.history)]
        pasts[name] = Past(nights, total(nights))
        planned = score(now[name])
        tonight[name] = Tonight("failed" if planned.failures else "passed", planned)

    inquiry = Inquiry(tonight, pasts)
    attempts = len(before) * scenario.runs + play(inquiry, lambda _, name: now[name], chance)
    found = inquiry.findings()
    failing = {name for name in tonight if tonight[name].verdict == "failed"} - set(found.excused)
    named = len(broken.intersection(found.regressed))
    return Night(named, bool(failing - broken), found.suite_dropped, attempts)


def measure(scenario: Scenario, nights: int, seed: int = 0) -> dict[str, float | None]:
    """A false alarm is any cause of exit code 1 other than what really changed."""
    chance = random.Random(seed)
    seen = [simulate(scenario, chance) for _ in range(nights)]
    alarms = fmean(night.wrongly_failed or night.suite_dropped for night in seen)
    return {
        "named": fmean(n.named for n in seen) / scenario.broken if scenario.broken else None,
        "false alarms": None if scenario.all_drop else alarms,
        "suite drop": fmean(night.suite_dropped for night in seen),
        "attempts": fmean(night.attempts for night in seen),
        "attempts, 99th percentile": quantiles((night.attempts for night in seen), n=100)[-1],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name, scenario in SCENARIOS.items():
        figures = [
            f"{label} {value:.0f}" if label.startswith("attempts") else f"{label} {value:.1%}"
            for label, value in measure(scenario, options.nights, options.seed).items()
            if value is not None
        ]
        print(f"{name}: {'; '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
