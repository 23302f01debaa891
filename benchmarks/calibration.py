"""Checks the intervals and `compare` against simulated agents whose truth is known.

    python benchmarks/calibration.py [--trials 2000] [--seed 0]

The figures depend on the seed and not on the machine.
"""

import argparse
import random
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import product

from evalyard.model.comparison import Comparison
from evalyard.model.run import RunRecord, RunSettings
from evalyard.results.analysis.comparison import compare_tallies
from evalyard.results.analysis.statistics import Score, rate_interval
from evalyard.results.analysis.tallies import Tally

Shape = Callable[[random.Random, float], float]
Runs = int | tuple[int, int]
"""Attempts per eval on both sides, or on each."""

SHAPES: dict[str, Shape] = {
    "all alike": lambda chance, rate: rate,
    "spread": lambda chance, rate: chance.betavariate(4 * rate, 4 * (1 - rate)),
    "polarised": lambda chance, rate: chance.betavariate(rate / 2, (1 - rate) / 2),
    "a few always pass": lambda chance, rate: (
        1.0 if chance.random() < rate / (2 - rate) else rate / 2
    ),
    "all or nothing": lambda chance, rate: float(chance.random() < rate),
}
"""Ways to draw one eval's true rate so that the suite's mean is `rate`."""


def passes(chance: random.Random, rate: float, runs: int) -> int:
    return sum(chance.random() < rate for _ in range(runs))


def coverage(shape: Shape, evals: int, runs: int, rate: float, trials: int, seed: int = 0) -> float:
    """How often `ci95` holds the true pass rate."""
    chance = random.Random(seed)
    covered = 0
    for _ in range(trials):
        scores = (Score(passes(chance, shape(chance, rate), runs), runs) for _ in range(evals))
        low, high = rate_interval(Counter(scores))
        covered += low <= rate <= high
    return covered / trials


def compared(
    chance: random.Random, before: list[float], after: list[float], runs: Runs
) -> Comparison:
    """Compares two simulated runs, given each eval's true rate on both sides."""

    def side(rates: list[float], runs: int) -> tuple[RunRecord, dict[str, Tally]]:
        counts = {str(i): passes(chance, rate, runs) for i, rate in enumerate(rates)}
        run = RunRecord(
            run_id="simulated",
            experiment="simulated",
            started_at=datetime.now(UTC),
            settings=RunSettings(agent="simulated", runs=runs),
            eval_ids=tuple(counts),
        )
        return run, {name: Tally(n, runs - n) for name, n in counts.items()}

    runs_a, runs_b = (runs, runs) if isinstance(runs, int) else runs
    return compare_tallies(*side(before, runs_a), *side(after, runs_b))


def false_alarms(
    shape: Shape, evals: int, runs: Runs, rate: float, trials: int, seed: int = 0
) -> float:
    """How often `compare` exits 1 on two runs of an unchanged agent."""
    chance = random.Random(seed)
    suites = ([shape(chance, rate) for _ in range(evals)] for _ in range(trials))
    return sum(not compared(chance, rates, rates, runs).ok for rates in suites) / trials


def difference_coverage(share: float, evals: int, runs: int, trials: int, seed: int = 0) -> float:
    """How often the interval holds the true change when each eval at 90% breaks by `share`."""
    chance = random.Random(seed)
    covered = 0
    for _ in range(trials):
        after = [0.0 if chance.random() < share else 0.9 for _ in range(evals)]
        low, high = compared(chance, [0.9] * evals, after, runs).ci95 or (0, 0)
        covered += low <= -0.9 * share <= high
    return covered / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    how = options.trials, options.seed
    rates = (0.05, 0.1, 0.2, 0.35, 0.5, 0.8, 0.95)
    for evals in (5, 10, 20, 50):
        grid = product(SHAPES.values(), (2, 4, 10), rates)
        covered = [coverage(shape, evals, runs, rate, *how) for shape, runs, rate in grid]
        grid = product((0, 0.1, 0.3, 0.6), (1, 4))
        changes = [difference_coverage(share, evals, runs, *how) for share, runs in grid]
        sides = (1, 4, 10, (1, 10), (10, 1), (2, 3))
        grid = product((SHAPES["all alike"], SHAPES["spread"]), sides, (0.03, 0.5, 0.9, 0.97))
        alarms = [false_alarms(shape, evals, runs, rate, *how) for shape, runs, rate in grid]
        print(
            f"{evals} evals: the rate's interval covers {min(covered):.1%} at worst, "
            f"the difference's {min(changes):.1%}; compare exits 1 in {max(alarms):.1%} at worst",
            flush=True,
        )


if __name__ == "__main__":
    main()
