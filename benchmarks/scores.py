"""Checks the intervals and tests of scores against simulated agents whose truth is known.

    python -m benchmarks.scores [--trials 1000] [--seed 0]

The figures depend on the seed and not on the machine.
"""

import argparse
import math
import random
from collections.abc import Callable
from datetime import UTC, datetime
from statistics import NormalDist, fmean

from evalyard.model.run import RunRecord, RunSettings
from evalyard.model.scores import Interval, ScoreKind
from evalyard.results.analysis.comparison import compare_tallies
from evalyard.results.analysis.measures import Latencies, Measured, Sample, Series
from evalyard.results.analysis.score_changes import compare_scores
from evalyard.results.analysis.tallies import Tally

Draw = Callable[[random.Random], float]

SHAPES: dict[str, tuple[ScoreKind, Draw, float]] = {
    "bell": ("score", lambda chance: chance.betavariate(2, 2), 0.5),
    "mostly near 1": ("score", lambda chance: chance.betavariate(0.95, 0.05), 0.95),
    "0 or 1": ("score", lambda chance: float(chance.random() < 0.8), 0.8),
    "normal": ("metric", lambda chance: chance.gauss(650, 90), 650),
    "exponential": ("metric", lambda chance: chance.expovariate(0.01), 100),
    "log-normal": ("metric", lambda chance: chance.lognormvariate(3, 1), math.exp(3.5)),
}
"""Each one's kind, a way to draw one value, and its true mean."""


def sample(values: list[float]) -> Sample:
    mean = fmean(values)
    return mean, len(values), fmean([(value - mean) ** 2 for value in values])


def measured(chance: random.Random, ids: list[str], attempts: int, scale: float = 1) -> Measured:
    """A run with a score of each shape and log-normal latency, all multiplied by `scale`."""
    series = {}
    for name, (kind, draw, _) in SHAPES.items():
        samples = {id: sample([scale * draw(chance) for _ in range(attempts)]) for id in ids}
        series[name] = Series(kind, "higher", samples)
    seconds = {id: [scale * chance.lognormvariate(0, 1)] for id in ids}
    return Measured(series, Latencies(seconds))


def holds(interval: Interval, truth: float) -> bool:
    low, high = interval
    return (low is None or low <= truth) and (high is None or truth <= high)


def coverage(chance: random.Random, evals: int, trials: int) -> tuple[float, float]:
    """At worst, how often an interval holds a true value, and a true fall by a fifth."""
    truths = {name: mean for name, (_, _, mean) in SHAPES.items()}
    truths |= {"latency_p50_s": 1, "latency_p95_s": math.exp(NormalDist().inv_cdf(0.95))}
    ids = [str(number) for number in range(evals)]
    values, changes = dict.fromkeys(truths, 0), dict.fromkeys(truths, 0)
    for _ in range(trials):
        before, after = measured(chance, ids, 1), measured(chance, ids, 1, 0.8)
        for name, one in before.summaries().items():
            values[name] += holds(one.ci95, truths[name])
        for name, change in compare_scores(before, after, ids, 0.05).items():
            changes[name] += holds(change.ci95, -0.2 * truths[name])
    return min(values.values()) / trials, min(changes.values()) / trials


def false_alarms(chance: random.Random, evals: int, runs: tuple[int, int], trials: int) -> float:
    """How often `compare` exits 1 on an unchanged agent that passes 70% and has these scores."""
    ids = [str(number) for number in range(evals)]

    def side(attempts: int) -> tuple[RunRecord, dict[str, Tally]]:
        run = RunRecord(
            run_id="simulated",
            experiment="simulated",
            started_at=datetime.now(UTC),
            settings=RunSettings(agent="simulated", runs=attempts),
            eval_ids=tuple(ids),
        )
        passes = (sum(chance.random() < 0.7 for _ in range(attempts)) for _ in ids)
        return run, {id: Tally(n, attempts - n) for id, n in zip(ids, passes, strict=True)}

    alarms = 0
    for _ in range(trials):
        scores = measured(chance, ids, runs[0]), measured(chance, ids, runs[1])
        alarms += not compare_tallies(*side(runs[0]), *side(runs[1]), measured=scores).ok
    return alarms / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    for evals in (20, 50):
        values, changes = coverage(chance, evals, options.trials)
        sides = ((1, 1), (4, 4), (1, 5), (5, 1))
        alarms = max(false_alarms(chance, evals, runs, options.trials) for runs in sides)
        print(
            f"{evals} evals: a value's interval covers {values:.1%} at worst, "
            f"a change's {changes:.1%}; compare exits 1 in {alarms:.1%} at worst",
            flush=True,
        )


if __name__ == "__main__":
    main()
