"""How often the corrected rate's interval holds the truth, and how far it beats labels alone."""

import csv
import os
import random
from collections.abc import Iterator
from math import sqrt
from pathlib import Path
from statistics import fmean

from evalyard.results.analysis.ppi import corrected_rate

SHAPES = {
    "1,000 evals": (1000, 1),
    "100 evals, 10 repeats": (100, 10),
    "20 evals, 20 repeats": (20, 20),
    "1 eval, 400 repeats": (1, 400),
}


def coverage(
    evals: int, repeats: int, labels: int, trials: int, truth: float = 0.5, lenience: float = 0.5
) -> tuple[float, float]:
    """The share of intervals that hold the truth, and their mean width.

    The judge passes all that is good and, with chance `lenience`, what is bad. An eval's repeats
    are all alike, which is the worst case.
    """
    chance, held, widths = random.Random(labels), 0, 0.0
    names = [index // repeats for index in range(evals * repeats)]
    for _ in range(trials):
        good = [chance.random() < truth for _ in range(evals)]
        said = [one or chance.random() < lenience for one in good]
        drawn = {index: good[names[index]] for index in chance.sample(range(len(names)), labels)}
        found = corrected_rate(names, [said[name] for name in names], drawn)
        assert found
        held += found.ci95[0] <= truth <= found.ci95[1]
        widths += found.ci95[1] - found.ci95[0]
    return held / trials, widths / trials


def devai(data: Path) -> Iterator[tuple[str, list[bool], list[bool]]]:
    """Each agent, with the people's labels and the judge's grades."""
    with (data / "devai" / "judgments.csv").open() as lines:
        rows = list(csv.DictReader(lines))
    for agent in dict.fromkeys(row["agent"] for row in rows):
        own = [row for row in rows if row["agent"] == agent]
        yield agent, [row["human"] == "1" for row in own], [row["judge"] == "1" for row in own]


def error_ratio(truth: list[bool], said: list[bool], labels: int, trials: int) -> float:
    """The corrected rate's root mean square error, over that of the labels' own mean."""
    chance, rate, corrected, alone = random.Random(0), fmean(truth), 0.0, 0.0
    for _ in range(trials):
        drawn = {index: truth[index] for index in chance.sample(range(len(truth)), labels)}
        found = corrected_rate(range(len(truth)), said, drawn)
        assert found
        corrected += (found.rate - rate) ** 2
        alone += (fmean(drawn.values()) - rate) ** 2
    return sqrt(corrected / alone)


if __name__ == "__main__":
    for shape, (evals, repeats) in SHAPES.items():
        for labels in (30, 100, 300):
            held, width = coverage(evals, repeats, labels, 2000)
            print(f"{shape}, {labels} labels: holds {held:.1%}, {width:.2f} wide")
    if folder := os.environ.get("EVALYARD_TEST_DATA"):
        for agent, truth, said in devai(Path(folder)):
            print(f"{agent}: {error_ratio(truth, said, 50, 2000):.2f} of the labels' own error")
