"""Agreement and the corrected rate, on public data and in simulation."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.corrected_rates import coverage, devai, error_ratio
from evalyard.results import Results
from evalyard.results.analysis.agreement import summarise_judges
from evalyard.results.analysis.judged import judged_in
from evalyard.results.analysis.ppi import corrected_rate, judged_rate
from evalyard.results.store.labels import save_labels
from tests.labels.kit import judged, stored

KNOWN = {
    "OpenHands": (157, 159, 330, 0.7995),
    "MetaGPT": (81, 86, 337, 0.7751),
    "GPT-Pilot": (163, 170, 317, 0.7301),
}


def test_devai_gives_the_known_answers(project, data):
    agents = {agent: (truth, said) for agent, truth, said in devai(data)}
    rows = {
        str(row): [judged(said[row], name=agent) for agent, (_, said) in agents.items()]
        for row in range(366)
    }
    store = stored(project, rows)
    found = judged_in(Results(store), "r1")
    save_labels(
        store, [one.labelled(agents[one.judge][0][int(one.eval_id)], random=True) for one in found]
    )
    for judge in summarise_judges(judged_in(Results(store), "r1")):
        human, passes, agreements, kappa = KNOWN[judge.name]
        figures = (judge.corrected_rate, judge.judged_rate, judge.agreement)
        assert [rate * 366 for rate in figures] == pytest.approx([human, passes, agreements])
        assert judge.kappa == pytest.approx(kappa, abs=5e-5)
        assert judge.false_passes - judge.false_failures == passes - human
        assert error_ratio(*agents[judge.name], 50, 500) <= 0.75


@pytest.mark.parametrize("labels", [30, 100, 300])
@pytest.mark.parametrize(("evals", "repeats"), [(600, 1), (40, 10)])
def test_the_interval_holds_the_truth_under_a_lenient_judge(evals, repeats, labels):
    held, width = coverage(evals, repeats, labels, 500)
    assert held >= 0.93 and width < 0.45


def test_each_eval_counts_once_however_often_it_was_judged():
    evals, grades = "aaab", [True, True, True, False]
    assert judged_rate(evals, grades) == 0.5
    assert corrected_rate(evals, grades, dict(enumerate(grades))).rate == pytest.approx(0.5)


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.none() | st.booleans()), min_size=1))
def test_a_corrected_rate_lies_in_its_interval(rows):
    evals, grades, truth = zip(*rows, strict=True)
    labels = {index: label for index, label in enumerate(truth) if label is not None}
    found = corrected_rate(evals, grades, labels)
    assert (found is None) == (len(labels) < 2)
    if found:
        low, high = found.ci95
        assert -1e-9 <= low <= found.rate + 1e-9 and found.rate - 1e-9 <= high <= 1 + 1e-9
        assert high > low
