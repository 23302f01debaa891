"""Scores, metrics, cost and latency: their statistics, and what runs and comparisons say."""

import json
import math
import random

import pytest
from scipy import stats

from evalyard.model.errors import UsageError
from evalyard.reporters import markdown
from evalyard.results import Results, compare, summarise
from evalyard.results.analysis import statistics
from evalyard.results.analysis.measures import Latencies, Measured, Series
from evalyard.results.analysis.score_changes import compare_scores
from evalyard.results.analysis.significance import mean_paired_p
from tests.store import samples

IDS = [f"e{number}" for number in range(60)]


def soft(name, score, **more):
    return {"name": name, "severity": "soft", "status": "passed", "score": score, **more}


def metric(name, value, better="higher"):
    return soft(name, value, named=True, better=better)


def add(nights, *assertions, letter="P", ids=IDS, fields=None, **record):
    """A run in which every eval records the same."""
    fields = {name: {"assertions": assertions, **(fields or {})} for name in ids}
    return nights.add(dict.fromkeys(ids, letter), fields=fields, **record)


def took(seconds):
    return {"turns": [samples.turn() | {"duration_s": seconds}]}


@pytest.mark.parametrize("seed", range(12))
def test_the_paired_test_agrees_with_scipy(seed):
    chance = random.Random(seed)
    graded = [chance.choice([-1, -1, 0, 1, 2]) / 3 for _ in range(9)]
    for few in (graded, [chance.gauss(0.5, 1) for _ in range(9)]):
        exact = stats.permutation_test(
            (few,), lambda x, axis: x.sum(axis).round(9), permutation_type="samples"
        )
        assert mean_paired_p(few) == pytest.approx(exact.pvalue)
    many = [chance.gauss(0.3, 1) for _ in range(chance.randrange(25, 400))]
    assert mean_paired_p(many) == pytest.approx(stats.ttest_1samp(many, 0).pvalue)
    falls = chance.randrange(200)
    signs = [-1.0] * falls + [1.0] * (200 - falls)
    assert mean_paired_p(signs) == pytest.approx(stats.binomtest(falls, 200).pvalue)


def test_intervals_and_percentiles_agree_with_scipy():
    chance = random.Random(0)
    values = sorted(chance.gauss(650, 40) for _ in range(5000))
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert statistics.mean_interval(values) == pytest.approx(expected, abs=0.01)
    assert statistics.percentile(values, 0.95) == pytest.approx(stats.scoreatpercentile(values, 95))
    expected = stats.quantile_test(values, p=0.95).confidence_interval()
    assert statistics.percentile_interval(values, 0.95, 5000) == pytest.approx(expected, abs=0.5)
    assert statistics.percentile_interval(values[:20], 0.95, 20)[1] is None


@pytest.mark.parametrize(
    ("kind", "draw", "mean"),
    [
        ("score", lambda chance: chance.betavariate(2, 2), 0.5),
        ("score", lambda chance: float(chance.random() < 0.95), 0.95),
        ("metric", lambda chance: float(chance.random() < 0.95), 0.95),
        ("metric", lambda chance: chance.gauss(650, 90), 650),
        ("resource", lambda chance: chance.lognormvariate(0, 1), math.exp(0.5)),
    ],
)
def test_intervals_cover_from_20_evals(kind, draw, mean):
    chance, covered = random.Random(1), 0
    for _ in range(1000):
        series = Series(kind, "higher", {name: (draw(chance), 1, 0) for name in IDS[:20]})
        low, high = series.interval()
        covered += low <= mean <= high
    assert covered >= 930


@pytest.mark.parametrize("attempts", [(1, 1), (1, 10), (10, 1)])
def test_many_unchanged_scores_share_one_chance_of_a_false_alarm(attempts):
    chance = random.Random(2)

    def side(count):
        def series(rate):
            means = (sum(chance.random() < rate for _ in range(count)) / count for _ in IDS)
            found = {name: (p, count, p * (1 - p)) for name, p in zip(IDS, means, strict=True)}
            return Series("score", "higher", found)

        return Measured({str(rate): series(rate) for rate in (0.03, 0.3, 0.5, 0.7, 0.97)})

    trials = (compare_scores(*map(side, attempts), IDS, 0.05).values() for _ in range(200))
    assert sum(any(one.verdict == "worse" for one in trial) for trial in trials) <= 8


def test_a_slow_tail_shows_in_the_95th_percentile_alone():
    ids = [str(number) for number in range(200)]
    before = {name: [1 + int(name) / 1000] for name in ids}
    after = before | {name: [9.0] for name in ids[150:]}
    found = compare_scores(*(Measured({}, Latencies(one)) for one in (before, after)), ids, 0.05)
    assert [one.verdict for one in found.values()] == ["no clear change", "worse"]


def test_a_fall_of_recall_is_worse_and_the_rise_in_cost_is_stated(project, nights):
    add(nights, soft("recall", 1.0), fields={"cost_usd": 0.002})
    add(nights, soft("recall", 0.2), fields={"cost_usd": 0.02})
    text = project.cli("compare", code=1).stdout
    assert "Worse, by more than chance explains: recall 1.000 to 0.200" in text
    assert "Pass rate: 100.0% to 100.0%" in text
    assert "Worse: cost_usd 0.002 to 0.02" in text
    summary = nights.latest()
    assert (summary.change.verdict, summary.scores["recall"].trend) == ("worse", (1, 0.2))
    row = "| 60 | -0.800, p \\< 0.000001: worse | █▂ from 1.000 |"
    assert row in markdown.render(nights.summary())


def test_cost_tokens_and_latency_are_stated_and_do_not_gate(nights):
    add(nights, fields={"cost_usd": 1, "usage": {"input_tokens": 5}} | took(1))
    usage = {"input_tokens": 40, "output_tokens": 10}
    add(nights, fields={"cost_usd": 9, "usage": usage} | took(7))
    found = nights.compare()
    assert (found.verdict, found.ok) == ("no clear change", True)
    assert {name: (one.a, one.b, one.verdict) for name, one in found.scores.items()} == {
        "cost_usd": (1, 9, "worse"),
        "total_tokens": (5, 50, "worse"),
        "latency_p50_s": (1, 7, "worse"),
        "latency_p95_s": (1, 7, "worse"),
    }


@pytest.mark.parametrize("second", ["rubric('brief')", "rubric(each)"])
def test_two_rubrics_in_one_eval_are_two_scores(nights, second):
    first = second.replace("brief", "polite")
    add(nights, soft("rubric", 1, source=first), soft("rubric", 0, source=second))
    add(nights, soft("rubric", 0, source=f"{first}  # why"), soft("rubric", 1, source=second))
    found = nights.compare()
    assert {name: (one.a, one.b) for name, one in found.scores.items()} == {
        "rubric": (1, 0),
        "rubric #2": (0, 1),
    }
    assert found.verdict == "worse"


def test_a_rubric_that_takes_anothers_number_is_not_compared_with_it(nights):
    add(nights, soft("rubric", 1, source="rubric('polite')"))
    add(nights, soft("rubric", 0, source="rubric('new')"), soft("rubric", 1, source="polite"))
    assert nights.compare().verdict == "no clear change"


def test_a_metric_knows_its_direction_and_needs_no_pass_rate(nights):
    add(nights, metric("ms", 653, "lower"), letter="O")
    add(nights, metric("ms", 400, "lower"), letter="O")
    assert (nights.compare().verdict, nights.compare("r002", "r001").verdict) == ("better", "worse")
    assert nights.latest().scores["ms"].value == 400
    fields = {name: {"assertions": [metric("ms", 653, "lower")]} for name in IDS[12:]}
    nights.add(dict.fromkeys(IDS, "O") | dict.fromkeys(IDS[:12], "E"), fields=fields)
    assert nights.compare().verdict == "worse"


@pytest.mark.parametrize("stored", [{"named": True}, {"source": "reward"}])
def test_a_harbor_reward_has_a_mean(project, nights, stored):
    add(nights, soft("reward", 0.4, severity="gate", status="failed", **stored), letter="F")
    assert "| reward | 0.400 |" in markdown.render(nights.summary())
    assert nights.latest().scores["reward"].value == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("bounds", "code", "said"),
    [
        ({"at_least": {"pass_rate": 0.82, "recall": 0.8}}, 0, "Bound met: recall is 0.800"),
        ({"at_least": {"pass_rate": 0.83}}, 1, "Bound missed: pass_rate is 0.820"),
        ({"at_least": {"recall": 0.8}}, 1, "Bound met"),
        ({"at_least": {"pass_rate": 0.5}, "at_most": {"cost_usd": 0.02}}, 1, "cost_usd is 0.03"),
        ({"at_least": {"pass_rate": 0.5}, "at_most": {"total_tokens": 99}}, 1, "unknown for some"),
        ({"at_least": {"pass_rate": 0.5, "recal": 0.1}}, 2, "recal, which nothing recorded"),
    ],
)
def test_bounds_decide_the_run(nights, bounds, code, said):
    evals = dict.fromkeys(IDS[:50], "P") | dict.fromkeys(IDS[:9], "F")
    fields = {name: {"assertions": [soft("recall", 0.8)], "cost_usd": 0.03} for name in evals}
    fields["e0"] = fields["e0"] | {"usage": {"input_tokens": 7}}
    nights.add(evals, fields=fields, settings=bounds)
    summary = nights.summary()
    assert (summary.exit_code, summary.experiments[0].ok) == (code, code == 0)
    assert said in "\n".join(summary.experiments[0].sentences)


def test_a_run_of_some_evals_names_the_bounds_that_it_cannot_check(nights):
    nights.add({"a": "P"}, settings={"at_least": {"recall": 0.5}}, filtered=True)
    assert nights.summary().exit_code == 0
    assert "Bound not checked" in "\n".join(nights.latest().sentences)


def test_a_replay_has_no_latency(nights):
    add(nights, fields=took(7))
    add(nights, fields=took(0.01), replayed=True, settings={"at_most": {"latency_p95_s": 5}})
    summary = nights.latest()
    assert (summary.change, summary.bounds[0].status, summary.ok) == (None, "unchecked", True)
    assert "latency_p95_s" not in summary.scores


def test_a_bound_on_the_pass_rate_is_not_met_by_half_a_run(nights):
    nights.add({"a": "P", "b": "-"}, settings={"at_least": {"pass_rate": 0.5}}, status="budget")
    assert nights.summary().exit_code == 1


@pytest.mark.parametrize(("lost", "ok"), [(9, False), (3, True)])
def test_compare_is_not_ok_if_the_evals_left_out_could_make_it_worse(nights, lost, ok):
    evals = {f"e{number}": "P" for number in range(100)}
    nights.add(evals)
    nights.add(evals | dict.fromkeys(IDS[:lost], "I"))
    found = nights.compare()
    assert (found.ok, len(found.left_out)) == (ok, lost)
    assert ok or "counting them as failures would make it worse" in found.sentences[0]
    assert nights.compare("r002", "r001").ok


def test_known_failures_are_counted_apart(nights):
    evals = {f"e{number}": "P" for number in range(72)} | dict.fromkeys(IDS[:11], "F")
    nights.add(evals, findings={"excused": IDS[:11], "accepted": IDS[:11]})
    text = markdown.render(nights.summary())
    assert "61 passed, 11 known failures, 0 failed" in text
    assert "Pass rate 84.7%" in text
    assert nights.summary().exit_code == 0


def test_by_splits_on_a_column_or_a_tag(project, nights):
    fields = {
        name: {
            "row": {"the lang/~": ["de", "en\x1b", None][number % 3]},
            "tags": ["all", "even"][: 2 - number % 2],
            "assertions": [soft("recall", number % 3 / 2)],
        }
        for number, name in enumerate(IDS)
    }
    nights.add(dict.fromkeys(IDS, "P"))
    nights.add(dict.fromkeys(IDS, "P") | dict.fromkeys(IDS[::3], "F"), fields=fields)
    with Results(nights.store) as results:
        groups = summarise(results, "r002", by="the lang/~").experiments[0].groups
        (tagged,) = compare(results, "r001", "r002", by="tag")
        with pytest.raises(UsageError, match="Did you mean 'the lang/~'"):
            summarise(results, "r002", by="the lang")
    found = {name: (one.pass_rate, one.scores["recall"].value) for name, one in groups.items()}
    assert found == {"de": (0, 0), "en\x1b": (1, 0.5), "(none)": (1, 1)}
    assert {name: one.paired for name, one in tagged.groups.items()} == {"all": 60, "even": 30}
    assert "en\\x1b      20" in project.cli("report", "--by", "the lang/~").stdout
    compared = json.loads(project.cli("compare", "--by", "the lang/~", "--json", code=1).stdout)
    verdicts = [one["verdict"] for one in compared["groups"].values()]
    assert verdicts == ["worse", "no clear change", "no clear change"]
