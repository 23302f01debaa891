"""How far each judge agrees with the labels, and its rate once corrected by them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from evalyard.model.labels import Agreement, Disagreement, JudgeSummary
from evalyard.results.analysis.judged import Judged, assertions_of
from evalyard.results.analysis.ppi import corrected_rate, judged_rate
from evalyard.results.store.reader import Results


def agreement(judged: Iterable[Judged]) -> Agreement:
    pairs = [(one.passed, one.label) for one in judged if one.label is not None]
    if not (count := len(pairs)):
        return Agreement()
    false_passes, false_failures = pairs.count((True, False)), pairs.count((False, True))
    observed = 1 - (false_passes + false_failures) / count
    judge_rate, label_rate = (sum(side) / count for side in zip(*pairs, strict=True))
    by_chance = judge_rate * label_rate + (1 - judge_rate) * (1 - label_rate)
    return Agreement(
        labels=count,
        agreement=observed,
        kappa=(observed - by_chance) / (1 - by_chance) if by_chance < 1 else None,
        false_passes=false_passes,
        false_failures=false_failures,
    )


def by_judge(judged: Iterable[Judged]) -> dict[tuple[str, str], list[Judged]]:
    """By experiment and judge, in their order."""
    groups = defaultdict(list)
    for one in judged:
        groups[one.experiment, one.judge].append(one)
    return dict(sorted(groups.items()))


def summarise_judges(
    judged: Sequence[Judged], rationales: Mapping[str, str] | None = None
) -> tuple[JudgeSummary, ...]:
    """With `rationales`, by `label_id`, each summary lists its disagreements."""
    return tuple(_summary(group, rationales) for group in by_judge(judged).values())


def _summary(group: Sequence[Judged], rationales: Mapping[str, str] | None) -> JudgeSummary:
    evals, grades = [one.eval_id for one in group], [one.passed for one in group]
    random = {index: bool(one.label) for index, one in enumerate(group) if one.random}
    corrected = corrected_rate(evals, grades, random)
    return JudgeSummary(
        **dict(agreement(group)),
        name=group[0].judge,
        experiment=group[0].experiment,
        judged=len(group),
        random_labels=len(random),
        judged_rate=judged_rate(evals, grades),
        corrected_rate=corrected.rate if corrected else None,
        ci95=corrected.ci95 if corrected else None,
        disagreements=() if rationales is None else disagreements(group, rationales),
    )


def disagreements(
    judged: Iterable[Judged], rationales: Mapping[str, str]
) -> tuple[Disagreement, ...]:
    return tuple(
        Disagreement(
            eval_id=one.eval_id,
            attempt=one.attempt,
            judge_passed=one.passed,
            rationale=rationales[one.label_id],
        )
        for one in sorted(_disputed(judged), key=lambda one: (one.eval_id, one.attempt))
    )


def stored_rationales(results: Results, judged: Iterable[Judged]) -> dict[str, str]:
    """The judge's reasons wherever a label says otherwise, by `label_id`."""
    disputed = _disputed(judged)
    found = zip(disputed, assertions_of(results, disputed), strict=True)
    return {one.label_id: assertion.rationale or "" for one, assertion in found}


def _disputed(judged: Iterable[Judged]) -> list[Judged]:
    return [one for one in judged if one.label is not None and one.label != one.passed]
