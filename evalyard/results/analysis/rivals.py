"""How rivals are ordered and told apart, during a race and in the table after it."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from math import fsum, inf, sqrt
from typing import TypeVar

K = TypeVar("K", bound=Hashable)

ALPHA = 0.05
_RACE_ALPHA = 0.005
_RACE_EVALS = 20


def merits(values: Mapping[str, Mapping[K, float]]) -> dict[str, float]:
    """Each rival's mean lead over the field, eval by eval. Higher values are better.

    This orders rivals as their means do, except that missing the hard evals is no advantage. One
    that has under half the evals of another comes last.
    """
    by_eval: dict[K, list[float]] = defaultdict(list)
    for own in values.values():
        for key, value in own.items():
            by_eval[key].append(value)
    field = {key: sum(all_) / len(all_) for key, all_ in by_eval.items()}
    enough = max(1, max(map(len, values.values()), default=0) / 2)
    found = dict.fromkeys(values, -inf)
    for name, own in values.items():
        if len(own) >= enough:
            found[name] = round(fsum([own[key] - field[key] for key in own]) / len(own), 12)
    return found


def leads(one: Mapping[K, float], other: Mapping[K, float]) -> dict[K, float]:
    """By how much `one` is higher, wherever both have a value."""
    return {key: value - other[key] for key, value in one.items() if key in other}


def worst_of(values: Iterable[float]) -> float:
    """What an attempt counts as when it broke down before it was scored."""
    return min(0.0, min(values, default=0.0))


def race_level(evals: int) -> float:
    """The p-value below which a lead in a race is clear.

    A race looks again and again, so the level is low and falls as it goes. Over all the looks,
    however many, equals reach it less than 5% of the time.
    """
    return _RACE_ALPHA * sqrt(_RACE_EVALS / max(evals, _RACE_EVALS))


def told_apart(p_values: Mapping[str, float]) -> Collection[str]:
    """Holm's method: the rivals that are worse than the best, at 5% for them all."""
    apart = []
    for place, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        if p_values[name] > ALPHA / (len(p_values) - place):
            break
        apart.append(name)
    return apart
