"""Reading reports, naming tests, and adding the probe's statement to a file."""

import ast
from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalyard.sandboxes.grading.declarations import declared_in, with_first_statement
from evalyard.sandboxes.grading.names import NameIndex
from evalyard.sandboxes.grading.reports import BadReport, read_probe, read_report

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)
NAMES = st.text("abé日#<&\"'\\ -1", min_size=1).map(lambda name: f"t{name}t")
TESTS = st.lists(st.tuples(NAMES, st.sampled_from(["passed", "failed", "skipped", "xfailed"])))
TAP = {
    "passed": "ok {} - {}",
    "failed": "not ok {} - {}\n  ---\n  error: |\n    ok 9\n    1..9\n  ...",
    "skipped": "ok {} {} # Skipped: no",
    "xfailed": "not ok {} - {} # TODO",
}
JUNIT = {
    "passed": "<system-out>&lt;failure/></system-out>",
    "failed": "<failure/>",
    "skipped": "<skipped/>",
    "xfailed": "<skipped type='pytest.xfail'/>",
}


def read(content):
    return [(test.name, test.status) for test in read_report(content)]


@quick
@given(TESTS, st.sampled_from(["\n", "\r\n"]))
def test_tap_is_read_as_written_and_a_part_of_it_is_refused(tests, newline):
    escaped = [(name.replace("\\", "\\\\").replace("#", "\\#"), how) for name, how in tests]
    lines = [TAP[how].format(n, name) for n, (name, how) in enumerate(escaped, 1)]
    text = "\n".join(["TAP version 14", f"1..{len(tests)}", *lines]).replace("\n", newline)
    assert read(text.encode("utf-8-sig")) == tests
    if tests:
        with pytest.raises(BadReport, match="plans"):
            read("\n".join([f"1..{len(tests)}", *lines[1:]]).encode())


@quick
@given(TESTS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_junit_is_read_as_written(tests, encoding):
    cases = (f"<testcase name={quoteattr(n)} time='1,5'>{JUNIT[s]}</testcase>" for n, s in tests)
    text = f"<testsuites><testsuite>{''.join(cases)}</testsuite></testsuites>"
    assert read(text.encode(encoding)) == tests


@pytest.mark.parametrize("content", [b"", b"ok 1", b"1..1\nok 1\nBail out!", b"<a><testcase"])
def test_what_is_no_whole_report_is_refused(content):
    with pytest.raises(BadReport):
        read_report(content)
    with pytest.raises(BadReport):
        read_probe(content + b"\n")


def test_a_test_is_found_by_any_spelling_and_by_no_other():
    one, two, other = "t/a.py::C::test_x[1.5 s]", "t/a.py::C::test_x[2]", "t/a.py::C::test_xy"
    index = NameIndex([one, two, other])
    for name in ("test_x", "t.a.C.test_x", "test_x (t.a.C)", "test_x (a.C.test_x)"):
        assert index.find(name) == [one, two]
    assert index.find("t/a.py::C::test_x[1.5") == index.find("test_x[1.5 s]") == [one]
    assert index.find("t/a.py") == [one, two, other]
    assert index.find("test") == index.find("b.py::C::test_x") == index.find("test_x[3]") == []


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("make test", "abc"),
        ("cd h && pytest ./test_a.py", "a"),
        ("python -m unittest h.test_b", "b"),
        ("pytest h/unit", "c"),
        ("sh h/run.sh", "b"),
    ],
)
def test_the_command_says_which_files_are_expected(command, expected):
    paths = {"a": "h/test_a.py", "b": "h/test_b.py", "c": "h/unit/test_c.py"}
    files = {path: f"def test_{name}(): pass".encode() for name, path in paths.items()}
    declared = declared_in(files | {"h/run.sh": b'pytest "$PWD/h/test_b.py"'}, command)
    assert "".join(one.name[-1] for one in declared.python) == expected


OPENINGS = [
    "#!/bin/python",
    "# coding: utf-8",
    "",
    '"""É\n"""  # x',
    "from __future__ import (\n annotations)",
]


@quick
@given(
    st.lists(st.booleans(), min_size=5, max_size=5), st.sampled_from(["\n", "\r\n"]), st.booleans()
)
def test_the_statement_comes_first_and_moves_no_line(kept, newline, bom):
    lines = [line for line, keep in zip(OPENINGS, kept, strict=True) if keep]
    text = "\n".join([*lines, "import calc", "def test(): pass"]).replace("\n", newline)
    source = text.encode("utf-8-sig" if bom else "utf-8")
    before, after = ast.parse(source), ast.parse(changed := with_first_statement(source, "go()"))
    compile(changed, "test.py", "exec")
    assert ast.unparse(after.body.pop(-3)) == "go()"
    assert [(ast.dump(n), n.lineno) for n in after.body] == [
        (ast.dump(n), n.lineno) for n in before.body
    ]
