"""The one rule for filters and selectors."""

from collections.abc import Collection, Sequence

from evalyard.model.errors import UsageError, did_you_mean


def select(ids: Collection[str], filters: Sequence[str]) -> list[str]:
    """A filter that is a whole id keeps that eval alone; any other, the ids that start with it."""
    if not filters:
        return list(ids)
    known = set(ids)
    whole = known.intersection(filters)
    prefixes = tuple(text for text in filters if text not in whole)
    for prefix in prefixes:
        if not any(id.startswith(prefix) for id in ids):
            hint = did_you_mean(prefix, list(ids)[:5000]) or " `evalyard list` shows the ids."
            raise UsageError(f"No eval's id is or starts with {prefix!r}.{hint}")
    return [id for id in ids if id in whole or id.startswith(prefixes)]


def select_experiments(ids: Collection[str], selector: str | None) -> list[str]:
    """A selector is an experiment's id or a folder of experiments."""
    if not ids:
        raise UsageError(
            "There is no experiment. Add experiments/baseline.py, holding "
            "`experiment = define_experiment(agent=...)`."
        )
    if selector is None:
        return list(ids)
    if selector in ids:
        return [selector]
    if members := [id for id in ids if id.startswith(f"{selector.rstrip('/')}/")]:
        return members
    hint = did_you_mean(selector, ids) or f" The experiments are {', '.join(ids)}."
    raise UsageError(
        f"There is no experiment or group {selector!r}.{hint} "
        "To choose evals, name the experiment first and the evals after it."
    )
