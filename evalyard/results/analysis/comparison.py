"""Is B worse than A, or is it noise?"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction
from math import ceil, log2, sqrt
from statistics import NormalDist, fmean
from typing import Any, get_args

from evalyard.model.comparison import (
    ChangeKind,
    ChangeVerdict,
    Comparison,
    EvalChange,
    Obstacle,
    Side,
)
from evalyard.model.run import RunRecord
from evalyard.results.analysis.groups import group_evals
from evalyard.results.analysis.measures import Measured, measure_pair
from evalyard.results.analysis.score_changes import ScoreTests
from evalyard.results.analysis.significance import (
    Pair,
    dealt_p,
    drop_p,
    established_drops,
    paired_p,
)
from evalyard.results.analysis.statistics import Score, difference_interval
from evalyard.results.analysis.tallies import Tallies, Tally, tally
from evalyard.results.analysis.wording import comparison_sentences
from evalyard.results.store.reader import Results
from evalyard.results.store.references import pair_runs
from evalyard.scoring.verdict import unfinished

ALPHA = 0.05
"""The chance of a false alarm: half of it for `worse`, and half for any `regressed` eval."""

EvalScores = Mapping[str, Score]


def compare(
    results: Results, a: str, b: str, experiment: str | None = None, by: str | None = None
) -> list[Comparison]:
    """Compares two runs, as `evalyard compare` does.

    It returns one comparison for each experiment that they share, those that are not ok first. The
    comparisons share one chance of a false alarm.

    Args:
        results: What `open_results` returned.
        a: The base: a run, an experiment's id or a git ref.
        b: What is compared with it, named in the same way.
        experiment: Compares only this experiment.
        by: `"tag"` or a column of the rows, for which each comparison then has `groups`.
    """
    pairs = pair_runs(results, a, b, experiment)
    found = [compare_runs(results, *pair, alpha=ALPHA / len(pairs), by=by) for pair in pairs]
    return sorted(found, key=lambda one: (one.ok, one.verdict != "worse"))


def compare_runs(
    results: Results, a: RunRecord, b: RunRecord, alpha: float = ALPHA, by: str | None = None
) -> Comparison:
    """Compares two records that `results.runs()` returned.

    Args:
        results: What `open_results` returned.
        a: The base.
        b: What is compared with it.
        alpha: The chance of a false alarm.
        by: `"tag"` or a column of the rows, for which the comparison then has `groups`.
    """
    before, after = tally(results, a), tally(results, b)
    measured_a, measured_b = measure_pair(results, a, b, trends=True)
    whole = compare_tallies(a, before, b, after, alpha, (measured_a, measured_b))
    if by is None:
        return whole
    members = group_evals(results, [a, b], by)
    groups = {}
    for label, ids in members.items():
        groups[label] = compare_tallies(
            *_part(a, before, ids),
            *_part(b, after, ids),
            alpha / len(members),
            (measured_a.only(ids), measured_b.only(ids)),
        )
    return whole.model_copy(update={"by": by, "groups": groups})


def _part(run: RunRecord, tallies: Tallies, ids: list[str]) -> tuple[RunRecord, Tallies]:
    own = {name: tallies[name] for name in ids if name in tallies}
    if len(own) < len(ids):
        planned = set(run.eval_ids)
        ids = [name for name in ids if name in planned]
    return run.model_copy(update={"eval_ids": tuple(ids), "findings": None}), own


def compare_tallies(
    a: RunRecord,
    before: Tallies,
    b: RunRecord,
    after: Tallies,
    alpha: float = ALPHA,
    measured: tuple[Measured, Measured] | None = None,
) -> Comparison:
    early_exit = a.settings.early_exit or b.settings.early_exit
    obstacle = _unlike(a, b, early_exit)
    scores_a, scores_b = (
        _scores(a, before, after, early_exit),
        _scores(b, after, before, early_exit),
    )
    pairs, rest = ({}, {}) if obstacle else _pair(a, before, scores_a, b, after, scores_b)

    # Early exit keeps the attempts up to a pass, which biases the scores of that side alone.
    alike = not obstacle and a.settings.early_exit == b.settings.early_exit
    measured_a, measured_b = measured if measured and alike else (Measured(), Measured())
    tests = ScoreTests(measured_a, measured_b, same_rows(before, after))
    scores_alpha = alpha / 2 if pairs else alpha
    scores = tests.changes(scores_alpha)
    rate_alpha = alpha / 2 if tests.contenders(scores_alpha) else alpha
    figures = _figures(Counter(pairs.values()), rate_alpha) if pairs else {}
    gating = [one for one in scores.values() if one.gates]
    verdicts = {figures.get("pass_rate_verdict"), *(one.verdict for one in gating)}

    left_out = rest.get("left_out", ())
    compared = max([len(pairs), *(one.paired for one in gating)])
    if len(left_out) * 10 > len(left_out) + compared:
        obstacle = "errors"
    elif not compared:
        obstacle = obstacle or "no_pairs"
    elif "worse" not in verdicts and left_out:
        failure = Score(0, 1 if early_exit else b.settings.runs)
        lost = [(scores_a[n], failure) for n in left_out if scores_a.get(n, Score(0, 0)).attempts]
        if lost and _is_worse(Counter([*pairs.values(), *lost]), alpha):
            obstacle = "could_be_worse"

    changes = _changes(pairs, alpha / 2)
    listed: dict[str, Any] = {kind: [c.eval_id for c in found] for kind, found in changes.items()}
    confirmed = b.findings.regressed if b.findings and a.experiment == b.experiment else ()
    gravest = {
        name: EvalChange(eval_id=name, kind="regressed", a=pairs[name][0], b=pairs[name][1])
        for name in confirmed
        if name in pairs
    }
    others = (one for kind in changes.values() for one in kind if one.eval_id not in gravest)
    changed = (*gravest.values(), *others)
    one, other = _side(a, before, pairs, 0), _side(b, after, pairs, 1)
    comparison = Comparison(
        a=one,
        b=other,
        verdict="inconclusive" if obstacle else _gravest(verdicts),
        obstacle=obstacle,
        early_exit=early_exit,
        paired=len(pairs),
        cost_change_usd=_minus(other.cost_usd, one.cost_usd),
        duration_change_s=_minus(other.duration_s, one.duration_s),
        scores=scores,
        scores_only_in_a=tuple(n for n in measured_a.series if n not in measured_b.series),
        changes=changed,
        confirmed=confirmed,
        **rest,
        **listed,
        **figures,
    )
    return comparison.model_copy(update={"sentences": tuple(comparison_sentences(comparison))})


def same_rows(before: Tallies, after: Tallies) -> list[str]:
    """The evals that ran on both sides, on the same row of data."""
    return [n for n, one in after.items() if n in before and before[n].row_hash == one.row_hash]


def _gravest(verdicts: Collection[str | None]) -> ChangeVerdict:
    if "worse" in verdicts:
        return "worse"
    return "better" if "better" in verdicts else "no clear change"


def _is_worse(pairs: Counter[Pair], alpha: float) -> bool:
    return bool(_figures(pairs, alpha)["pass_rate_verdict"] == "worse")


def _unlike(a: RunRecord, b: RunRecord, early_exit: bool) -> Obstacle | None:
    if a.reused or b.reused:
        return "side_reused"
    return "unlike_early_exit" if early_exit and a.settings.runs != b.settings.runs else None


def _pair(
    a: RunRecord,
    before: Tallies,
    scores_a: EvalScores,
    b: RunRecord,
    after: Tallies,
    scores_b: EvalScores,
) -> tuple[dict[str, Pair], dict[str, Any]]:
    """The scores of the evals that pair, and the ids of the rest under each reason."""
    owing = _meant_to_score(a, before, scores_a), _meant_to_score(b, after, scores_b)
    pairs, rest = {}, defaultdict(list)
    for name in dict.fromkeys((*b.eval_ids, *a.eval_ids)):
        x, y = scores_a.get(name), scores_b.get(name)
        if x is None or y is None:
            # Otherwise a run that stopped after its first few evals would pass for the whole.
            if all(name in owed for owed in owing):
                rest["left_out"].append(name)
            elif x or y:
                rest["only_in_a" if x else "only_in_b"].append(name)
        elif before[name].row_hash != after[name].row_hash:
            rest["different_rows"].append(name)
        elif x.attempts and y.attempts:
            pairs[name] = (x, y)
        else:
            rest["left_out"].append(name)
    return pairs, rest


def _meant_to_score(run: RunRecord, tallies: Tallies, scores: EvalScores) -> set[str]:
    """The evals that have a score, or might have had one if the run had finished them."""
    return {
        name
        for name in run.eval_ids
        if name in scores or unfinished(tallies.get(name, Tally()), run.settings)
    }


def _scores(run: RunRecord, tallies: Tallies, others: Tallies, early_exit: bool) -> EvalScores:
    """Of each eval that ran. One that infrastructure errors left undecided has no attempts.

    An eval that is only scored has no passes. Where it errors or goes unfinished on either side,
    its scored attempts stand in for them, so that losing the score cannot go unnoticed.
    """
    scores = {}
    for name, one in tallies.items():
        if one.scored_only:
            other = others.get(name, Tally())
            if one.errored or other.errored or not (other.passed or other.failed or other.skipped):
                one = one._replace(scored_only=0)
        if one.rated.attempts:
            scores[name] = one.evidence
    if not early_exit:
        return scores

    def any_pass(score: Score, one: Tally) -> Score:
        return Score(1, 1) if score.passes else Score(0, 0 if one.infra else 1)

    return {
        name: any_pass(score, tallies[name])
        for name, score in scores.items()
        if score.passes or not unfinished(tallies[name], run.settings)
    }


def _figures(pairs: Counter[Pair], alpha: float) -> dict[str, Any]:
    differences: Counter[Fraction] = Counter()
    for (x, y), n in pairs.items():
        differences[Fraction(*y) - Fraction(*x)] += n
    difference = float(sum(value * n for value, n in differences.items()) / pairs.total())
    p_value = paired_p(differences)
    if any(x.attempts != y.attempts for x, y in pairs):
        p_value = max(p_value, dealt_p(pairs))
    step = 1 / max(score.attempts for pair in pairs for score in pair)
    smallest = _smallest_detectable(differences, step, alpha)
    verdict = "no clear change"
    if p_value < alpha:
        verdict = "worse" if difference < 0 else "better"
        smallest = min(smallest or 1, abs(difference))
    return {
        "pass_rate_verdict": verdict,
        "difference": difference,
        "ci95": difference_interval({float(value): n for value, n in differences.items()}),
        "p_value": p_value,
        "smallest_detectable": smallest,
    }


def _smallest_detectable(differences: Counter[Fraction], step: float, alpha: float) -> float | None:
    """Where the paired test turns significant, given how much these evals moved either way."""
    fewest = ceil(log2(2 / alpha))
    if differences.total() < fewest:
        return None
    noise = sqrt(sum(value**2 * n for value, n in differences.items()))
    needed = max(fewest * step, NormalDist().inv_cdf(1 - alpha / 2) * noise + step)
    return min(1.0, needed / differences.total())


def _changes(pairs: Mapping[str, Pair], alpha: float) -> dict[str, list[EvalChange]]:
    moved = {name: pair for name, pair in pairs.items() if pair[0].plus(pair[1]).mixed}
    regressed = established_drops(moved, alpha)
    fixed = established_drops({name: (y, x) for name, (x, y) in moved.items()}, alpha)

    def kind_of(name: str, x: Score, y: Score) -> ChangeKind:
        if name in regressed:
            return "regressed"
        if name in fixed:
            return "fixed"
        if _looks_like_a_drop(x, y):
            return "suspect"
        return "improved" if _looks_like_a_drop(y, x) else "flaky"

    found: dict[str, list[EvalChange]] = {kind: [] for kind in get_args(ChangeKind)}
    for name, (x, y) in moved.items():
        kind = kind_of(name, x, y)
        found[kind].append(EvalChange(eval_id=name, kind=kind, a=x, b=y))
    return found


def _looks_like_a_drop(x: Score, y: Score) -> bool:
    """It mostly passed and now never does, or it would be significant as the only eval."""
    return (x.passes > x.failures and not y.passes) or drop_p(x, y) <= ALPHA


def _side(run: RunRecord, tallies: Tallies, pairs: Mapping[str, Pair], index: int) -> Side:
    paired = [tallies[name] for name in pairs]
    return Side(
        run_id=run.run_id,
        experiment=run.experiment,
        git_branch=run.git_branch,
        pass_rate=_mean(pair[index].rate for pair in pairs.values()),
        cost_usd=_mean(one.cost_usd for one in paired),
        duration_s=_mean(one.duration_s for one in paired),
        errored=sum(one.errored for one in tallies.values()),
        passed_after_retry=sum(one.passed_after_retry for one in tallies.values()),
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _minus(b: float | None, a: float | None) -> float | None:
    return None if a is None or b is None else b - a
