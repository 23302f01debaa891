from types import SimpleNamespace

import pytest
from hypothesis import given, strategies
from lxml import etree
from markdown_it import MarkdownIt

from evalyard.model.summary import RunSummary
from evalyard.reporters import Json, JUnit, Markdown, markdown
from tests.store.samples import MISSED_CALL

CONTROLS = "".join(map(chr, [*range(32), 0x7F, 0x85, 0xFFFE, 0xFFFF]))
MARKUP = "<img src=x> [a](http://b.c) *d* _e_ | `f` ~~g~~ &amp; ]]>"
SAID = f"{CONTROLS}\n````\n# heading\n{MARKUP}"
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture
def write(nights, tmp_path):
    """Has a reporter write its file about the latest run."""

    def write(kind):
        reporter = kind(tmp_path / "new" / "report")
        reporter.on_run_start(SimpleNamespace(project=SimpleNamespace(store=nights.store.location)))
        reporter.on_run_complete(nights.summary())
        return reporter.path.read_bytes()

    return write


@pytest.fixture
def unruly(nights):
    fields = {
        MARKUP: {"assertions": [MISSED_CALL | {"detail": SAID}]},
        "broken\x00": {"error": SAID, "traceback": SAID},
        "skipped": {"skip_reason": SAID},
    }
    evals = {"fine": "P", MARKUP: "F", "broken\x00": "E", "skipped": "S", "cut": "-"}
    nights.add(evals, fields=fields)


def test_junit_validates_whatever_was_said(unruly, write, data):
    etree.XMLSchema(file=data / "junit" / "junit-10.xsd").assertValid(etree.XML(write(JUnit)))


def test_junit_has_a_case_for_each_verdict(unruly, write):
    (suite,) = etree.XML(write(JUnit))
    cases = {case.get("name"): [part.tag for part in case] for case in suite.iter("testcase")}
    assert cases == {
        "fine": [],
        MARKUP: ["failure"],
        r"broken\x00": ["error"],
        "skipped": ["skipped"],
        "cut": ["error"],
    }
    assert [suite.get(n) for n in ("tests", "failures", "errors", "skipped")] == list("5121")
    told = suite.findtext(".//failure")
    assert MARKUP in told and r"\x1b" in told


def test_junit_is_not_green_when_the_run_is_not(nights, write):
    nights.add({"a": "S"})
    assert etree.XML(write(JUnit)).get("failures") == "1"


def test_markdown_keeps_what_was_said_as_text(unruly, write):
    page = etree.HTML(PARSER.render(write(Markdown).decode()))
    assert {node.tag for node in page.find("body").iterdescendants()} == {
        *("h2", "h3", "p", "strong", "ul", "li", "pre", "code"),
        *("table", "thead", "tbody", "tr", "th", "td"),
    }
    assert [cell.text for cell in page.iter("td")][:3] == [MARKUP, "failed", "1 failed"]
    assert all(MARKUP in block.text for block in page.iter("code"))


def test_markdown_tells_one_failure_of_each_eval(nights, write):
    nights.add({"b": "S" + "F" * 11, "a": "P" + "F" * 11})
    told = [line for line in write(Markdown).decode().splitlines() if "(attempt" in line]
    assert told == ["FAILED b (attempt 1)", "FAILED a (attempt 1)"]


@given(strategies.text("ab1 _*`[]()<>&;#!|~\\:/.\n"))
def test_any_text_comes_through_markdown_as_itself(text):
    (line,) = PARSER.parseInline(markdown._text(text))
    assert {part.type for part in line.children} <= {"text"}
    assert "".join(part.content for part in line.children) == " ".join(text.split())


def test_json_is_the_summary(unruly, write, nights):
    assert RunSummary.model_validate_json(write(Json)) == nights.summary()
