"""Simulates `run --race` on two public leaderboards, with the strategy and the ranking that ship.

    python -m benchmarks.race DATA [--draws 1000] [--seed 0]

DATA is the folder that holds `leaderboards/`. Each draw races agents out of a leaderboard's top 48.
"""

import argparse
import gzip
import json
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean

from benchmarks.simulation import drive, terminal_bench
from evalyard.flows.strategies.race import Race, shuffled
from evalyard.model.leaderboard import RaceResult
from evalyard.model.run import RunRecord, RunSettings
from evalyard.model.summary import Counts, ExperimentSummary
from evalyard.results.analysis.leaderboard import Summarised, rank
from evalyard.results.analysis.measures import Measured, Series

TOP = 48
POINT = 0.01 + 1e-9
Agent = Sequence[float]
"""Its chance of passing each task."""
Draw = Callable[[float, random.Random], float]
"""An attempt's value, given that chance."""


def passes(rate: float, chance: random.Random) -> float:
    return float(chance.random() < rate)


def scores(rate: float, chance: random.Random) -> float:
    return chance.gauss(rate, 0.2)


@dataclass(frozen=True)
class Figures:
    within_a_point: float
    attempts: float
    """The share of the attempts that running every agent in full would take."""
    clear: float


def swe_bench(data: Path) -> list[list[float]]:
    """Whether each agent solved each task. The weakest agent is first."""
    with gzip.open(data / "leaderboards" / "swebench_verified.jsonl.gz") as lines:
        agents = [json.loads(line)["responses"] for line in lines]
    return sorted(([float(one[task]) for task in agents[0]] for one in agents), key=sum)


def race(agents: Sequence[Agent], runs: int, draw: Draw, chance: random.Random) -> RaceResult:
    """The cells are named by their places in `agents`."""
    tasks = shuffled(map(str, range(len(agents[0]))), str(chance.random()))
    made: dict[str, dict[str, list[float]]] = {str(cell): {} for cell in range(len(agents))}
    strategy = Race(made, tasks * runs)

    def make_attempts(cell, counts):
        rates, found = agents[int(cell)], []
        for task, count in counts.items():
            for _ in range(count):
                found.append((task, draw(rates[int(task)], chance)))
                made[cell].setdefault(task, []).append(found[-1][1])
        return found

    drive(strategy, make_attempts)
    for cell in strategy.running:  # As in a real race, a cell that is left alone runs to the end.
        make_attempts(cell, {task: runs - len(made[cell].get(task, ())) for task in tasks})
    board = rank([_stored(cell, own, tasks, runs, strategy) for cell, own in made.items()])
    assert board and board.race
    return board.race


def _stored(
    cell: str, made: dict[str, list[float]], tasks: list[str], runs: int, strategy: Race
) -> Summarised:
    run = RunRecord(
        run_id="simulated",
        experiment=cell,
        status="eliminated" if cell in strategy.eliminated else "completed",
        started_at=datetime.now(UTC),
        settings=RunSettings(agent=cell, runs=runs, race="value"),
        eval_ids=tasks,
    )
    count = sum(map(len, made.values()))
    attempts = Counts(passed=count, unfinished=len(tasks) * runs - count)
    summary = ExperimentSummary(experiment=cell, ok=True, run=run, attempts=attempts)
    samples = {task: (sum(own) / len(own), len(own), 0.0) for task, own in made.items()}
    return Summarised(summary, {}, Measured({"value": Series("score", "higher", samples)}))


def simulate(
    field: Callable[[random.Random], Sequence[Agent]],
    draws: int,
    seed: int,
    *,
    runs: int = 1,
    draw: Draw = passes,
) -> Figures:
    chance, near, shares, clear = random.Random(seed), [], [], []
    for _ in range(draws):
        agents = field(chance)
        result = race(agents, runs, draw, chance)
        means = list(map(fmean, agents))
        near.append(max(means) - means[int(result.winner)] <= POINT)
        shares.append(result.attempts / result.planned_attempts)
        clear.append(result.clear)
    return Figures(fmean(near), fmean(shares), fmean(clear))


def rivals(agents: Sequence[Agent], count: int = 16) -> Callable[[random.Random], list[Agent]]:
    return lambda chance: chance.sample(agents[-TOP:], count)


def twins(agents: Sequence[Agent], count: int) -> Callable[[random.Random], list[Agent]]:
    return lambda chance: [chance.choice(agents[-TOP:])] * count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    swe, terminal = swe_bench(given.data), terminal_bench(given.data)
    scenarios = {
        "SWE-bench Verified, 16 agents": (rivals(swe), {}),
        "Terminal-Bench, 16 agents": (rivals(terminal), {}),
        "Terminal-Bench, 16 agents, runs=5": (rivals(terminal), {"runs": 5}),
        "2 identical agents": (twins(terminal, 2), {}),
        "16 identical agents": (twins(terminal, 16), {}),
        "2 identical agents, runs=5": (twins(terminal, 2), {"runs": 5}),
        "2 identical agents, a score on 500 evals": (twins(swe, 2), {"draw": scores}),
    }
    print("| Race | Winner within a point | Attempts | Called clear |\n|---|---|---|---|")
    for name, (field, options) in scenarios.items():
        found = simulate(field, given.draws, given.seed, **options)
        shares = (found.within_a_point, found.attempts, found.clear)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
