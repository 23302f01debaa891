"""Summaries and comparisons in plain words. Every phrase is in one table, for translation."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from evalyard.model.against import BaseComparison, Bisection
from evalyard.model.comparison import Comparison
from evalyard.model.scores import COST, PASS_RATE, Bound, Interval, ScoreChange
from evalyard.model.summary import ExperimentSummary
from evalyard.runtime.secrets import clip

Words = Mapping[str, str]
NAMED = 10
"""How many ids a sentence spells out."""
FEW_EVALS = 10
"""On fewer than this, even a score that fell on all of them may not be significant."""

ENGLISH: Words = {
    "rate": "Pass rate {rate} (95% interval {low} to {high}); evals: {evals}, "
    "errored attempts: {errored}.",
    "early_exit": "pass@{k} {rate}; evals: {evals}, errored attempts: {errored}. "
    "Early exit would bias any other rate.",
    "early_exit_unfinished": "No rate yet: with early exit, unfinished evals would bias it.",
    "reused": "Evals reused from the cache: {reused}. Only passes are reused, which would make a "
    "pass rate too high, so this run has verdicts but no rates, and later runs are not compared "
    "with it. --force runs every eval.",
    "no_rate": "No pass rate: no attempt counts towards one.",
    "unfinished": "Attempts that have not finished, and are in no rate: {count}.",
    "scored_only": "Attempts that were scored only, and are in no rate: {count}.",
    "retried": "Attempts that passed only after a retry: {count}.",
    "first_run": "There is no earlier complete run to compare with.",
    "replayed": "This is a replay of recorded model calls: it cost nothing, and later runs are "
    "not compared with it.",
    "since": "Since the previous run: {verdict}",
    "since_base": "Since the run on {branch}: {verdict}",
    "bound_met": "Bound met: {name} is {value}, and must be {side} {limit}.",
    "bound_missed": "Bound missed: {name} is {value}, and must be {side} {limit}.",
    "bound_partial": "Bound not shown: {name} must be {side} {limit}, but is unknown for some "
    "attempts.",
    "bound_unrecorded": "Error: there is a bound on {name}, which nothing recorded. "
    "This run recorded: {known}.",
    "bound_unchecked": "Bound not checked: none of the selected evals recorded {name}.",
    "at_least": "at least",
    "at_most": "at most",
    "corrected": "{name}: judged rate {judged}, corrected rate {rate} (95% interval {low} to "
    "{high}; random labels: {labels}).",
    "unavailable": "{name}: {scored} scored, {unavailable} unavailable. Most often: {reason}",
    "new_failure": "{id} failed an assertion that was not accepted: {assertions}",
    "confirm_attempts": "Reruns made to confirm, which count in no rate: {count}.",
    "confirmed": "Confirmed regressions: {ids}. Each stays one until it passes or "
    "`evalyard accept` makes it a known failure.",
    "suite_dropped": "The suite as a whole fell below its history by more than chance explains. "
    "`evalyard accept --all` starts the history again from this run.",
    "excused": "Failures excused as flakiness: {ids}.",
    "accepted": "Failures excused because they were accepted: {ids}.",
    "never_passed": "Not excused, because their history and their reruns have no pass: {ids}. "
    "`evalyard accept` makes one a known failure.",
    "undecided": "Not excused, because their reruns gave too little evidence: {ids}.",
    "worse": "Worse, by more than chance explains: {figures}.",
    "better": "Better, by more than chance explains: {figures}.",
    "no clear change": "No clear change overall: {figures}.",
    "only_evals": "No clear change overall, but some evals regressed: {figures}.",
    "figures": "{a} to {b}, {difference} points (95% interval {low} to {high}, p {p}; "
    "paired evals: {paired})",
    "score_figures": "{name} {a} to {b}, {difference} (95% interval {interval}, p {p}; "
    "paired evals: {paired})",
    "score_worse": "Worse: {figures}.",
    "score_better": "Better: {figures}.",
    "pass_rate": "Pass rate: {figures}.",
    "scores_only_in_a": "Recorded only in A: {ids}.",
    "span": "{low} to {high}",
    "span_from": "{low} or more",
    "span_up_to": "{high} or less",
    "span_unknown": "unknown",
    "could_be_worse": "Inconclusive: infrastructure errors or unfinished attempts left out "
    "{left_out} of {evals} evals, and counting them as failures would make it worse.",
    "errors": "Inconclusive: infrastructure errors or unfinished attempts left out "
    "{left_out} of {evals} evals.",
    "no_pairs": "Inconclusive: no eval has a usable result in both runs, on the same data.",
    "side_reused": "Inconclusive: a run that reused cached passes has no rates. "
    "Run it with --force.",
    "unlike_early_exit": "Inconclusive: with early exit only pass@runs is known, "
    "and the two sides differ in `runs`.",
    "any_pass": "With early exit, an eval counts as passed when any of its attempts did.",
    "detectable": "These runs could have shown a change of about {points} points or more.",
    "undetectable": "So few evals could not have shown any change in the suite as a whole.",
    "regressed": "Regressed: {ids}.",
    "confirmed_in_b": "With its history and reruns as well, B confirmed these regressions: {ids}.",
    "fixed": "Fixed: {ids}.",
    "suspect": "Dropped, but on too few attempts to rule out chance: {ids}.",
    "improved": "Rose, but on too few attempts to rule out chance: {ids}.",
    "flaky": "Flaky: {ids}.",
    "only_in_a": "Only in A: {ids}.",
    "only_in_b": "Only in B: {ids}.",
    "different_rows": "Not paired, because their rows differ: {ids}.",
    "left_out": "Left out for infrastructure errors or unfinished attempts: {ids}.",
    "errored_sides": "Errored attempts: {a} in A, {b} in B.",
    "retried_sides": "Attempts that passed only after a retry: {a} in A, {b} in B.",
    "cost": "Cost per attempt: ${a:.4f} to ${b:.4f}.",
    "time": "Time per attempt: {a:.2f} s to {b:.2f} s.",
    "base_worse": "Worse than {base}.",
    "base_no regression": "Nothing got worse than on {base}.",
    "base_same code": "Nothing was compared with {base}: both sides ran the same code.",
    "base_inconclusive": "Inconclusive: it is not known whether anything got worse than on {base}.",
    "base_counts": "{id} (the base passed {a} of {b}, and this {c} of {d})",
    "base_regressed": "Regressed: {ids}.",
    "base_suite_dropped": "The evals that failed here passed more often on the base than chance "
    "explains.",
    "base_few_scores": "Did worse, but on too few evals to rule out chance: {figures}.",
    "base_undecided": "Not excused, because they may be new failures: {ids}.",
    "base_failing_on_both": "Failing on the base too: {ids}.",
    "base_flaky": "Flaky: {ids}.",
    "base_unloadable": "The base cannot be run: {detail}",
    "base_passes_nothing": "The base passed no attempt at all, so its failures excuse nothing. "
    "`evalyard show EVAL` has its attempts.",
    "base_leaked": "Both sides ran the same code in part: the base used your working tree's "
    "{detail}. Have the agent find its files from `__file__` or the working folder, and keep them "
    "out of what the evals read.",
    "base_same_service": "Both sides ran the same code: nothing that the agent loads differs, and "
    "it calls {detail}, which a checkout does not change. Give --against an experiment that "
    "points at the old service, or a stored run.",
    "base_same_install": "Both sides ran the same code: nothing that the agent loads differs, and "
    "a checkout installs nothing from {detail}. Give --against a stored run.",
    "base_shared": "A checkout does not change these, so they were not compared: {detail}.",
    "base_stored_only": "The base could not be run again, so only its stored attempts count.",
    "base_attempts": "Attempts of the base, which count in no rate: {count}.",
    "bisect_found": "{commit} broke {id}, with probability {probability}: {subject}",
    "bisect_rates": "It passed {a} of {of_a} attempts before, and {b} of {of_b} from then on.",
    "bisect_unchanged": "Cannot tell what broke {id}: it does no worse at {bad} than at {good}.",
    "bisect_same_code": "Cannot tell what broke {id}: every commit ran the same code. The agent "
    "is a service or an installed program, or the cause is not committed.",
    "bisect_skipped": "Cannot tell which of these broke {id}, because some cannot be run: {ids}.",
    "bisect_unsure": "Cannot tell what broke {id}: the search ended before it was sure.",
    "bisect_interrupted": "Cannot tell what broke {id}: the search was interrupted.",
    "bisect_likeliest": "The likeliest so far is {ids}, with probability {probability}.",
    "bisect_attempts": "Attempts: {attempts}; commits tried: {commits}; passed over: {skipped}.",
    "more": "{ids} and {count} more",
}


def summary_sentences(summary: ExperimentSummary, words: Words = ENGLISH) -> list[str]:
    if summary.run.bisection:
        return bisection_sentences(summary.run.bisection, words)
    base = summary.run.base
    counts = {
        "unfinished": 0 if summary.run.settings.early_exit else summary.attempts.unfinished,
        "scored_only": summary.attempts.scored_only,
        "retried": summary.attempts.passed_after_retry,
        "confirm_attempts": summary.confirm_attempts,
        "base_attempts": base.base_attempts if base else 0,
    }
    return [
        _rate(summary, words),
        *_judges(summary, words),
        *(_bound(bound, summary, words) for bound in summary.bounds),
        *(base_sentences(base, words) if base else ()),
        *_findings(summary, words),
        *(() if base else _change(summary, words)),
        *(words[key].format(count=count) for key, count in counts.items() if count),
    ]


def _rate(summary: ExperimentSummary, words: Words) -> str:
    beside = {"evals": summary.evals, "errored": summary.attempts.errored}
    if summary.run.reused:
        return words["reused"].format(reused=summary.run.reused)
    if summary.pass_rate is not None and summary.ci95:
        low, high = map(percent, summary.ci95)
        return words["rate"].format(rate=percent(summary.pass_rate), low=low, high=high, **beside)
    for k, rate in summary.pass_at_k.items():
        return words["early_exit"].format(k=k, rate=percent(rate), **beside)
    return words["early_exit_unfinished" if summary.evals else "no_rate"]


def _judges(summary: ExperimentSummary, words: Words) -> Iterator[str]:
    for judge in summary.judges:
        if judge.judged_rate is not None and judge.corrected_rate is not None and judge.ci95:
            yield words["corrected"].format(
                name=judge.name,
                judged=percent(judge.judged_rate),
                rate=percent(judge.corrected_rate),
                low=percent(judge.ci95[0]),
                high=percent(judge.ci95[1]),
                labels=judge.random_labels,
            )
    for name, one in islice(summary.unavailable.items(), NAMED):
        reason = clip(" ".join(one.reason.split()), 400)
        yield words["unavailable"].format(**dict(one, name=name, reason=reason))


def _bound(bound: Bound, summary: ExperimentSummary, words: Words) -> str:
    recorded = [PASS_RATE] * (summary.pass_rate is not None) + list(summary.scores)
    value = "" if bound.value is None else amount(bound.value)
    if bound.status == "missed" and value == amount(bound.limit):
        value = f"{bound.value:.12g}"
    return words[f"bound_{bound.status}"].format(
        name=bound.name,
        value=value,
        side=words[bound.side],
        limit=f"{bound.limit:.12g}",
        known=name_some(recorded, words) or "-",
    )


def _change(summary: ExperimentSummary, words: Words) -> Iterator[str]:
    if summary.change:
        branch = summary.change.a.git_branch
        since = "since" if branch in (None, summary.run.git_branch) else "since_base"
        yield words[since].format(branch=branch, verdict=_verdict(summary.change, words))
        yield from _besides(summary.change, words)
        # Confirmation has more evidence about single evals than two runs do.
        if not summary.run.findings:
            yield from _lists(summary.change, ("regressed", "suspect", "fixed"), words)
    elif summary.run.replayed:
        yield words["replayed"]
    elif summary.pass_at_k:
        yield words["first_run"]


def _findings(summary: ExperimentSummary, words: Words) -> Iterator[str]:
    if not (found := summary.run.findings):
        return
    if found.suite_dropped and not summary.run.base:
        yield words["suite_dropped"]
        yield from score_sentences(found.scores_dropped, words)
    for name, assertions in islice(found.new_failures.items(), NAMED):
        yield words["new_failure"].format(id=name, assertions="; ".join(assertions[:NAMED]))
    accepted = set(found.accepted)
    lists: dict[str, Sequence[str]] = {
        "confirmed": found.regressed,
        "never_passed": [name for name in found.never_passed if name not in found.new_failures],
        "undecided": found.undecided,
        "excused": [name for name in found.excused if name not in accepted],
        "accepted": found.accepted,
    }
    if summary.run.base:  # Its own sentences have the rest.
        lists = {"accepted": found.accepted}
    yield from (words[key].format(ids=name_some(ids, words)) for key, ids in lists.items() if ids)


def base_sentences(base: BaseComparison, words: Words = ENGLISH) -> list[str]:
    """What `--against` found. The first one gives the verdict."""
    name = base.run_id or base.base
    if base.kind == "commit" and base.commit and not base.commit.startswith(name):
        name = f"{name} ({base.commit[:8]})"
    lines = [words[f"base_{base.verdict}"].format(base=name)]
    regressed = [
        words["base_counts"].format(
            id=one.eval_id, a=one.base[0], b=one.base[1], c=one.head[0], d=one.head[1]
        )
        for one in base.evals
        if one.kind == "regressed"
    ]
    if regressed:
        lines.append(words["base_regressed"].format(ids=name_some(regressed, words)))
    if base.suite_dropped:
        lines.append(words["base_suite_dropped"])
    lines += score_sentences(base.scores, words)
    for score, one in islice(base.scores.items(), NAMED):
        fell = one.difference < 0 if one.better == "higher" else one.difference > 0
        if fell and one.gates and one.verdict != "worse" and one.paired < FEW_EVALS:
            lines.append(words["base_few_scores"].format(figures=_score_figures(score, one, words)))
    if base.obstacle:
        lines.append(words[f"base_{base.obstacle}"].format(detail=" ".join(base.detail.split())))
    if base.stored_only:
        lines.append(words["base_stored_only"])
    for kind in ("undecided", "failing_on_both", "flaky"):
        if ids := [one.eval_id for one in base.evals if one.kind == kind]:
            lines.append(words[f"base_{kind}"].format(ids=name_some(ids, words)))
    if base.shared:
        lines.append(words["base_shared"].format(detail=name_some(base.shared, words)))
    return lines


def bisection_sentences(found: Bisection, words: Words = ENGLISH) -> list[str]:
    """What `bisect` found. The first one names the commit, or says why it cannot."""
    fields = {
        "id": found.eval_id,
        "good": found.good[:8],
        "bad": found.bad[:8],
        "commit": (found.commit or "")[:8],
        "subject": found.subject,
        "probability": percent(min(found.probability, 0.999)),
        "ids": name_some([commit[:8] for commit in found.suspects], words),
    }
    lines = [words[f"bisect_{found.reason or 'found'}"].format(**fields)]
    if found.reason in ("unsure", "interrupted") and found.attempts:
        lines.append(words["bisect_likeliest"].format(**fields))
    elif suspects := [at for at, one in enumerate(found.probes) if one.commit in found.suspects]:
        before, since = found.probes[: suspects[0]], found.probes[suspects[0] :]
        a, b = (sum(probe.passes for probe in side) for side in (before, since))
        of_a, of_b = (sum(probe.attempts for probe in side) for side in (before, since))
        lines.append(words["bisect_rates"].format(a=a, of_a=of_a, b=b, of_b=of_b))
    skipped = sum(probe.problem is not None for probe in found.probes)
    tried = {"commits": len(found.probes) - skipped, "skipped": skipped}
    return [*lines, words["bisect_attempts"].format(attempts=found.attempts, **tried)]


def comparison_sentences(change: Comparison, words: Words = ENGLISH) -> list[str]:
    """The first one gives the verdict, and the second any confirmed regressions."""
    a, b = change.a, change.b
    lines = [_verdict(change, words)]
    if change.confirmed:
        lines.append(words["confirmed_in_b"].format(ids=name_some(change.confirmed, words)))
    lines += _besides(change, words)
    if change.paired and change.early_exit:
        lines.append(words["any_pass"])
    if change.verdict == "no clear change" and change.paired:
        size = change.smallest_detectable
        lines.append(
            words["detectable"].format(points=f"{size * 100:.1f}")
            if size
            else words["undetectable"]
        )
    lines += _lists(change, ("regressed", "suspect", "fixed", "improved", "flaky"), words)
    lines += _lists(change, ("left_out", "different_rows", "only_in_a", "only_in_b"), words)
    lines += _lists(change, ("scores_only_in_a",), words)
    lines.append(words["errored_sides"].format(a=a.errored, b=b.errored))
    if a.passed_after_retry or b.passed_after_retry:
        lines.append(words["retried_sides"].format(a=a.passed_after_retry, b=b.passed_after_retry))
    if change.cost_change_usd is not None:
        lines.append(words["cost"].format(a=a.cost_usd, b=b.cost_usd))
    if change.duration_change_s is not None:
        lines.append(words["time"].format(a=a.duration_s, b=b.duration_s))
    return lines


def _verdict(change: Comparison, words: Words) -> str:
    if change.obstacle:
        left_out = len(change.left_out)
        compared = max([change.paired, *(one.paired for one in change.scores.values())])
        return words[change.obstacle].format(left_out=left_out, evals=left_out + compared)
    if name := _deciding_score(change):
        figures = _score_figures(name, change.scores[name], words)
    else:
        figures = _rate_figures(change, words)
    only_evals = change.regressed and change.verdict == "no clear change"
    return words["only_evals" if only_evals else change.verdict].format(figures=figures)


def _deciding_score(change: Comparison) -> str | None:
    """The score that gave the verdict, unless the pass rate did."""
    if change.obstacle or change.pass_rate_verdict == change.verdict:
        return None
    scores = change.scores
    agreeing = [name for name, one in scores.items() if one.gates and one.verdict == change.verdict]
    return min(agreeing, key=lambda name: scores[name].p_value)


def _besides(change: Comparison, words: Words) -> Iterator[str]:
    """The figures that matter and are not in the verdict's sentence."""
    deciding = _deciding_score(change)
    if deciding and change.paired:
        yield words["pass_rate"].format(figures=_rate_figures(change, words))
    yield from score_sentences({n: s for n, s in change.scores.items() if n != deciding}, words)


def score_sentences(changes: Mapping[str, ScoreChange], words: Words = ENGLISH) -> list[str]:
    """One for each clear change, the falls first. Time must move by a hundredth of a second."""
    clear = [
        (name, one)
        for name, one in changes.items()
        if one.verdict != "no clear change"
        and (one.gates or name == COST or abs(one.difference) >= 0.01)
    ]
    clear.sort(key=lambda item: item[1].verdict != "worse")
    return [
        words[f"score_{one.verdict}"].format(figures=_score_figures(name, one, words))
        for name, one in clear[:NAMED]
    ]


def _score_figures(name: str, change: ScoreChange, words: Words) -> str:
    return words["score_figures"].format(
        name=name,
        a=amount(change.a),
        b=amount(change.b),
        difference=amount(change.difference, "+"),
        interval=span(change.ci95, "+", words),
        p=chance(change.p_value),
        paired=change.paired,
    )


def _rate_figures(change: Comparison, words: Words) -> str:
    assert change.ci95 and change.difference is not None and change.p_value is not None
    return words["figures"].format(
        a=percent(change.a.pass_rate or 0),
        b=percent(change.b.pass_rate or 0),
        difference=f"{change.difference * 100:+.1f}",
        low=f"{change.ci95[0] * 100:+.1f}",
        high=f"{change.ci95[1] * 100:+.1f}",
        p=chance(change.p_value),
        paired=change.paired,
    )


def _lists(change: Comparison, fields: Sequence[str], words: Words) -> Iterator[str]:
    for field in fields:
        settled = set(change.confirmed if field == "suspect" else ())
        if ids := [name for name in getattr(change, field) if name not in settled]:
            yield words[field].format(ids=name_some(ids, words))


def name_some(ids: Sequence[str], words: Words = ENGLISH) -> str:
    named = ", ".join(ids[:NAMED])
    return words["more"].format(ids=named, count=len(ids) - NAMED) if len(ids) > NAMED else named


def counted(count: int, noun: str) -> str:
    """English only, as in `1 attempt` and `2 attempts`."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def percent(rate: float) -> str:
    """Never rounded to 0% or 100%, which would hide a pass or a failure."""
    return f"{min(max(rate, 0.001), 0.999) if 0 < rate < 1 else rate:.1%}"


def amount(value: float, sign: str = "") -> str:
    """A number in any unit, to three digits or more. `sign` is "+" for a difference."""
    size = abs(value)
    if 100 <= size < 1e12:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.3f}" if 0.1 <= size <= 1 else f"{value:{sign}.3g}"


def span(interval: Interval, sign: str = "", words: Words = ENGLISH) -> str:
    low, high = (None if end is None else amount(end, sign) for end in interval)
    if low is None:
        return words["span_up_to" if high else "span_unknown"].format(high=high)
    return words["span" if high else "span_from"].format(low=low, high=high)


def chance(p_value: float) -> str:
    return "< 0.000001" if p_value < 1e-6 else f"= {p_value:.3g}"
