"""Simulates changes under `run --against`, with no history, on Terminal-Bench's real pass rates.

    python -m benchmarks.against DATA [--trials 1000] [--seed 0]

DATA is the folder that holds `leaderboards/terminal_bench.jsonl.gz`. Each trial draws an agent,
and then the evals that break from those that it passes 80% of the time or more.
"""

import argparse
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.simulation import play, terminal_bench
from evalyard.flows.strategies.against import BASE, Against
from evalyard.results.analysis.statistics import Score


@dataclass(frozen=True)
class Scenario:
    agents: Sequence[Sequence[float]]
    broken: int = 0
    broken_rate: float = 0.0
    kept: float = 1.0
    """The share of its rate that every other eval keeps."""
    stored: int = 0
    """If not 0, the base is a stored run with this many attempts of each eval."""


def scenarios(agents: list[list[float]]) -> dict[str, Scenario]:
    half = len(agents) // 2
    return {
        "nothing changes": Scenario(agents),
        "one eval breaks": Scenario(agents, 1),
        "three break": Scenario(agents, 3),
        "three break, stronger half": Scenario(agents[-half:], 3),
        "three break, strongest agent": Scenario(agents[-1:], 3),
        "three break, weaker half": Scenario(agents[:-half], 3),
        "three drop to 30%": Scenario(agents, 3, 0.3),
        "all lose a third of their rate, stronger half": Scenario(agents[-half:], kept=2 / 3),
        "nothing changes, 200 evals at 50%": Scenario([[0.5] * 200]),
        "nothing changes, 20 evals at 85%": Scenario([[0.85] * 20]),
        "100 evals fall from 90% to 70%": Scenario([[0.9] * 100], kept=7 / 9),
        "two of those 20 break": Scenario([[0.85] * 20], 2),
        "three break, against a stored run": Scenario(agents, 3, stored=1),
        "three break, against a stored run of 5 attempts": Scenario(agents, 3, stored=5),
    }


def measure(scenario: Scenario, trials: int, seed: int = 0) -> dict[str, float]:
    """A false alarm is any cause of exit code 1 other than what really changed."""
    chance = random.Random(seed)

    def score(rate: float, attempts: int) -> Score:
        return Score(sum(chance.random() < rate for _ in range(attempts)), attempts)

    agents = [a for a in scenario.agents if sum(rate >= 0.8 for rate in a) >= scenario.broken]
    named, alarms, worse, sizes = 0, 0, 0, []
    for _ in range(trials):
        before = {str(place): rate for place, rate in enumerate(chance.choice(agents))}
        broken = chance.sample([name for name in before if before[name] >= 0.8], scenario.broken)
        now = {name: rate * scenario.kept for name, rate in before.items()}
        now |= dict.fromkeys(broken, scenario.broken_rate)
        planned = {name: score(rate, 1) for name, rate in now.items()}
        strategy = Against(
            {name: one for name, one in planned.items() if one.failures},
            [name for name, one in planned.items() if one.passes],
            stored={name: score(rate, scenario.stored) for name, rate in before.items()},
            frozen=scenario.stored > 0,
        )
        rates = {BASE: before}
        reruns = play(strategy, lambda side, name: rates.get(side, now)[name], chance)  # noqa: B023
        found = {one.eval_id: one.kind for one in strategy.findings()}
        failing = {name for name in found if found[name] in ("regressed", "undecided")}
        named += sum(found.get(name) == "regressed" for name in broken)
        alarms += bool(failing - set(broken)) or (strategy.suite_dropped() and not broken)
        worse += bool(failing) or strategy.suite_dropped()
        sizes.append(1 + reruns / len(before))
    figures = {"size": fmean(sizes), "exit 1": worse / trials}
    if scenario.broken:
        figures["named"] = named / scenario.broken / trials
    if scenario.kept == 1:
        figures["false alarms"] = alarms / trials
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name, scenario in scenarios(terminal_bench(options.data)).items():
        figures = measure(scenario, options.trials, options.seed)
        size = figures.pop("size")
        shares = "; ".join(f"{label} {value:.1%}" for label, value in figures.items())
        print(f"{name}: {shares}; {size:.2f} times the suite", flush=True)


if __name__ == "__main__":
    main()
