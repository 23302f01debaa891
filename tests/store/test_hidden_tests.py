"""Each hidden test's result is a row, and is shown."""

from evalyard.reporters import transcript
from evalyard.results.store.reader import Results
from tests.store.samples import MISSED_CALL, attempt, save

TESTS = [
    *({"name": f"t.py::test_{n}", "status": "passed", "duration_s": 0.5} for n in range(52)),
    {"name": "t.py::test_odd", "status": "failed", "message": "3 != 4"},
    {"name": "t.py::test_slow", "status": "skipped", "required": False},
]


def test_they_come_back_with_their_assertion(store):
    result = attempt(assertions=[MISSED_CALL, MISSED_CALL | {"hidden_tests": TESTS}])
    save(store, [result])
    with Results(store) as results:
        assert results.attempts("r1") == [result]
        query = "select assertion, name, required from hidden_tests where status = 'failed'"
        assert results.sql(query).fetchall() == [(1, "t.py::test_odd", True)]
    shown = transcript.render(result).partition("Hidden tests\n")[2]
    assert shown.split()[:5] == ["failed", "t.py::test_odd", "3", "!=", "4"]
    assert "t.py::test_slow  (not required)" in shown and "and 2 more" in shown
