"""Summaries and comparisons in plain words. Every phrase is in one table, for translation."""

from collections.abc import Iterator, Mapping, Sequence

from evalyard.model.comparison import Comparison
from evalyard.model.summary import ExperimentSummary

Words = Mapping[str, str]
NAMED = 10
"""How many ids a sentence spells out."""

ENGLISH: Words = {
    "rate": "Pass rate {rate} (95% interval {low} to {high}); evals: {evals}, "
    "errored attempts: {errored}.",
    "early_exit": "pass@{k} {rate}; evals: {evals}, errored attempts: {errored}. "
    "Early exit would bias any other rate.",
    "early_exit_unfinished": "No rate yet: with early exit, unfinished evals would bias it.",
    "reused": "Evals reused from the cache: {reused}. Reuse keeps passes and rerolls failures, so "
    "this run has verdicts but no rates and is no history for comparisons; --force runs them all.",
    "no_rate": "No pass rate: no attempt counts towards one.",
    "unfinished": "Attempts that have not finished, and are in no rate: {count}.",
    "scored_only": "Attempts that were scored only, and are in no rate: {count}.",
    "retried": "Attempts that passed only after a retry: {count}.",
    "first_run": "There is no earlier complete run to compare with.",
    "since": "Since the previous run: {verdict}",
    "confirm_attempts": "Reruns made to confirm, which count in no rate: {count}.",
    "confirmed": "Confirmed regressions: {ids}. Each stays one until it passes or "
    "`evalyard accept` takes it as the new normal.",
    "suite_dropped": "The suite as a whole fell below its history by more than chance explains. "
    "`evalyard accept --all` takes that as the new normal.",
    "excused": "Failures excused as flakiness: {ids}.",
    "accepted": "Failures excused because they were accepted: {ids}.",
    "never_passed": "Not excused, because their history has no pass before this run: {ids}. "
    "An edit to an eval's file starts its history again, and `evalyard run --runs 10` rebuilds "
    "it. `evalyard accept` takes a failure as known.",
    "undecided": "Failures that stand because their reruns gave too little evidence: {ids}.",
    "worse": "Worse, by more than chance explains: {figures}.",
    "better": "Better, by more than chance explains: {figures}.",
    "no clear change": "No clear change overall: {figures}.",
    "only_evals": "No clear change overall, but some evals regressed: {figures}.",
    "figures": "{a} to {b}, {difference} points (95% interval {low} to {high}, p {p}; "
    "paired evals: {paired})",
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
    "more": "{ids} and {count} more",
}


def summary_sentences(summary: ExperimentSummary, words: Words = ENGLISH) -> list[str]:
    counts = {
        "unfinished": 0 if summary.run.settings.early_exit else summary.attempts.unfinished,
        "scored_only": summary.attempts.scored_only,
        "retried": summary.attempts.passed_after_retry,
        "confirm_attempts": summary.confirm_attempts,
    }
    return [
        _rate(summary, words),
        *_findings(summary, words),
        *_change(summary, words),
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


def _change(summary: ExperimentSummary, words: Words) -> Iterator[str]:
    if summary.change:
        yield words["since"].format(verdict=_verdict(summary.change, words))
        # Confirmation has more evidence about single evals than two runs do.
        if not summary.run.findings:
            yield from _lists(summary.change, ("regressed", "suspect", "fixed"), words)
    elif summary.pass_at_k:
        yield words["first_run"]


def _findings(summary: ExperimentSummary, words: Words) -> Iterator[str]:
    if not (found := summary.run.findings):
        return
    if found.suite_dropped:
        yield words["suite_dropped"]
    accepted = set(found.accepted)
    lists: dict[str, Sequence[str]] = {
        "confirmed": found.regressed,
        "never_passed": found.never_passed,
        "undecided": found.undecided,
        "excused": [name for name in found.excused if name not in accepted],
        "accepted": found.accepted,
    }
    yield from (words[key].format(ids=name_some(ids, words)) for key, ids in lists.items() if ids)


def comparison_sentences(change: Comparison, words: Words = ENGLISH) -> list[str]:
    """The first one gives the verdict, and the second any confirmed regressions."""
    a, b = change.a, change.b
    lines = [_verdict(change, words)]
    if change.confirmed:
        lines.append(words["confirmed_in_b"].format(ids=name_some(change.confirmed, words)))
    if change.paired and change.early_exit:
        lines.append(words["any_pass"])
    if change.verdict == "no clear change":
        size = change.smallest_detectable
        lines.append(
            words["detectable"].format(points=f"{size * 100:.1f}")
            if size
            else words["undetectable"]
        )
    lines += _lists(change, ("regressed", "suspect", "fixed", "improved", "flaky"), words)
    lines += _lists(change, ("left_out", "different_rows", "only_in_a", "only_in_b"), words)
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
        return words[change.obstacle].format(left_out=left_out, evals=left_out + change.paired)
    assert change.ci95 and change.difference is not None and change.p_value is not None
    figures = words["figures"].format(
        a=percent(change.a.pass_rate or 0),
        b=percent(change.b.pass_rate or 0),
        difference=f"{change.difference * 100:+.1f}",
        low=f"{change.ci95[0] * 100:+.1f}",
        high=f"{change.ci95[1] * 100:+.1f}",
        p="< 0.000001" if change.p_value < 1e-6 else f"= {change.p_value:.3g}",
        paired=change.paired,
    )
    only_evals = change.regressed and change.verdict == "no clear change"
    return words["only_evals" if only_evals else change.verdict].format(figures=figures)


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
