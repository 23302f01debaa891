"""Simulates `evalyard bisect` over 64 commits, with rates that it is not told.

python -m benchmarks.bisection [--trials 1000] [--seed 0]
"""

import argparse
import random
from statistics import fmean

from benchmarks.simulation import play
from evalyard.flows.strategies.bisect import CONFIDENCE, CommitSearch

COMMITS = 64
RATES = [(0.9, 0.3), (0.9, 0.0), (1.0, 0.0), (0.8, 0.02), (0.6, 0.1), (0.9, 0.9), (0.5, 0.5)]


def measure(good: float, bad: float, trials: int, seed: int = 0) -> dict[str, float]:
    """With equal rates there is no culprit, so any commit that is named is wrong."""
    chance = random.Random(seed)
    commits = [str(place) for place in range(COMMITS + 1)]
    right, wrong, attempts = 0, 0, []
    for _ in range(trials):
        culprit = chance.randint(1, COMMITS)
        rates = {commit: good if int(commit) < culprit else bad for commit in commits}
        search = CommitSearch("eval", commits)
        attempts.append(play(search, lambda commit, _: rates[commit], chance))  # noqa: B023
        found = search.conclusion()
        if found.probability >= CONFIDENCE:
            hit = found.suspects == (str(culprit),) and good != bad
            right += hit
            wrong += not hit
    return {"right": right / trials, "wrong": wrong / trials, "attempts": fmean(attempts)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for good, bad in RATES:
        found = measure(good, bad, options.trials, options.seed)
        print(
            f"{good:.0%} to {bad:.0%}: right {found['right']:.1%}; wrong {found['wrong']:.1%}; "
            f"attempts {found['attempts']:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
