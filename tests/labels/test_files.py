"""The sample's file, as spreadsheets save it and people fill it in."""

import pytest

from evalyard.model.errors import UsageError
from evalyard.results import Results
from evalyard.results.analysis.agreement import summarise_judges
from evalyard.results.analysis.judged import judged_in
from evalyard.results.label_files import read_labels, write_sample
from tests.labels.kit import judged, read_rows, stored, write_rows

TEXTS = {
    "0001": '=HYPERLINK("http://127.0.0.1")',
    "-minus": 'Two\nlines; with "quotes", and commas',
    "café/北京": "Größe 😀 \x00\x1b[31m",
    "long": "😀" * 20_000,
}


@pytest.fixture
def store(project):
    others = {f"case/{number}": "Fine." for number in range(36)}
    return stored(project, {name: [judged(True, text)] for name, text in (TEXTS | others).items()})


@pytest.fixture
def sample(store, tmp_path):
    file, results = tmp_path / "sample.csv", Results(store)
    assert write_sample(results, judged_in(results, "r1"), 99, file, seed=1) == 40
    return file


def imported(store, file):
    return read_labels(Results(store), file, "r1", None)


def summary(store):
    return summarise_judges(judged_in(Results(store), "r1"))[0]


def test_a_sample_is_blind_and_safe_for_a_spreadsheet(store, sample):
    rows = {row["eval_id"]: row for row in read_rows(sample)}
    assert rows["0001"]["material"].startswith("'=") and "'-minus" in rows
    assert rows["long"]["material"].startswith("[Too long for a cell")
    assert len(rows["long"]["material"].encode("utf-16-le")) < 2 * 32_767
    assert {(row["question"], row["passed"]) for row in rows.values()} == {("Is it helpful?", "")}
    assert "REASONS" not in sample.read_text()
    with pytest.raises(UsageError, match="may hold labels"):
        write_sample(Results(store), judged_in(Results(store), "r1"), 5, sample)


@pytest.mark.parametrize(
    ("yes", "no", "saved"),
    [
        ("yes", " No ", {}),
        ("WAHR", "FALSCH", {"encoding": "cp1252", "delimiter": ";"}),
        ("1.0", "0", {"encoding": "utf-16", "delimiter": "\t"}),
    ],
)
def test_it_is_read_back_as_a_spreadsheet_saves_it(store, sample, yes, no, saved):
    rows = sorted(read_rows(sample), key=lambda row: row["eval_id"])
    for row in rows:
        row["passed"] = no if row["eval_id"] == "0001" else yes
        row["eval_id"] = row["eval_id"].lstrip("0'")
    done = imported(store, write_rows(sample, rows, **saved))
    assert (done.stored, done.random, done.problems) == (40, 40, [])
    assert (summary(store).false_passes, summary(store).corrected_rate) == (1, pytest.approx(0.975))


def test_each_unusable_row_is_named_and_the_rest_are_kept(store, sample):
    rows = [row | {"material": "", "passed": "y"} for row in read_rows(sample)]
    rows[0]["passed"] = "maybe"
    rows[1]["eval_id"] = "another"
    rows[2]["label_id"] = "L0"
    rows[3]["run"] = "r9"
    rows[4]["passed"] = ""
    rows += [rows[5] | {"passed": "n"}, rows[6]]
    done = imported(store, write_rows(sample, rows))
    assert (done.stored, done.blank) == (34, 1)
    whys = ["'maybe'", "label_id is that of", "'L0'", "no run 'r9'", *["lines 7, 42"] * 2]
    for problem, line, why in zip(done.problems, (2, 3, 4, 5, 7, 42), whys, strict=True):
        assert f"line {line} " in problem and why in problem


def test_labels_that_someone_picked_correct_no_rate(store, tmp_path):
    rows = [{"eval_id": f"case/{number}", "attempt": 0, "passed": "no"} for number in range(10)]
    assert imported(store, write_rows(tmp_path / "picked.csv", rows)).stored == 10
    found = summary(store)
    assert (found.labels, found.agreement, found.corrected_rate) == (10, 0, None)


def test_nor_do_a_few_that_were_picked_from_a_large_sample(store, sample):
    rows = [row | {"passed": "no"} for row in read_rows(sample)]
    assert imported(store, write_rows(sample, rows[10::5])).random == 0
    assert imported(store, write_rows(sample, rows[:5])).random == 5


def test_a_later_label_replaces_the_earlier_one(store, sample):
    rows = read_rows(sample)
    for passed in ("yes", "no"):
        imported(store, write_rows(sample, [row | {"passed": passed} for row in rows]))
    query = "select passed, random, count(*) from labels group by all"
    assert Results(store).sql(query).fetchall() == [(False, True, 40)]
