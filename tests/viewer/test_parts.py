"""The viewer's pure parts."""

import difflib
import re
from html import unescape
from pathlib import Path
from string import Formatter
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import html

from evalyard import viewer
from evalyard.model import against, attempt, comparison, evidence, run, summary, turn
from evalyard.model.evidence import AssertionResult, FileChange, Span, TurnRecord
from evalyard.viewer import code, formats, tones, transcript
from evalyard.viewer.attention import TROUBLES
from evalyard.viewer.language import languages
from evalyard.viewer.markdown import markdown
from evalyard.viewer.paths import slug
from evalyard.viewer.standings import MARKS
from evalyard.viewer.waterfall import waterfall
from tests.store import samples
from tests.viewer.shop import call, say

ENGLISH, CHINESE = languages()


@given(st.sets(st.text("aA/~.-_ 退", max_size=4) | st.text(max_size=300), max_size=30))
def test_ids_get_distinct_and_portable_slugs(ids):
    slugs = {slug(one).lower() for one in ids}
    assert len(slugs) == len(ids)
    assert all(re.fullmatch(r"[\w-][\w~.-]{0,79}", one, re.ASCII) for one in slugs)


LINES = st.lists(st.sampled_from(["", "x = 1", '"""', "-- a", "++ b", "@@ -1 +1 @@", "<b>", "\t#"]))


@given(LINES, LINES)
def test_a_patchs_lines_are_numbered_as_in_their_files(old, new):
    patch = "".join(f"{line}\n" for line in difflib.unified_diff(old, new, lineterm=""))
    [(_, lines)] = code.patches([FileChange(path="a.py", change="modified", patch=patch)])
    for line in lines:
        text = unescape(re.sub("<[^>]+>", "", str(line.html)))[2:]
        assert line.old is None or old[line.old - 1] == text
        assert line.new is None or new[line.new - 1] == text
    tones = [line.tone for line in lines]
    assert tones.count("added") - tones.count("deleted") == len(new) - len(old)


def test_source_far_from_any_result_is_folded():
    check = AssertionResult(**samples.MISSED_CALL | {"loc": {"file": "a.py", "line": 100}})
    stretches = code.annotated("a.py", "\n" + "x = 1\n" * 199, [check])
    spans = [(shown, lines[0].number, lines[-1].number) for shown, lines in stretches]
    assert spans == [(False, 1, 74), (True, 75, 125), (False, 126, 200)]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6), st.integers(0, 9)), max_size=8))
def test_a_waterfall_holds_every_span_once_whatever_its_parent(links):
    spans = [
        Span(trace_id="t", span_id=f"{own}", parent_span_id=f"{up}", name=f"{n}", start=at, end=9)
        for n, (own, up, at) in enumerate(links)
    ]
    rows = waterfall(spans).rows
    assert sorted(row.span.name for row in rows) == [span.name for span in spans]
    for at, row in enumerate(rows):
        assert 0 <= row.left <= row.left + row.width <= 1.000001
        if row.depth:
            parent = next(one for one in reversed(rows[:at]) if one.depth == row.depth - 1)
            assert parent.span.span_id == row.span.parent_span_id


def steps_of(*turns):
    return transcript.steps([TurnRecord(**samples.turn(events=events)) for events in turns])


def test_a_result_joins_its_call_and_one_without_a_call_stands_alone():
    asked, answered = call("c", "refund", 1, "done")
    steps = steps_of([answered, asked], [answered, asked])
    assert [(step.name, step.status) for step in steps if step.kind == "tool"] == [
        ("unknown", "completed"),
        ("refund", "completed"),
        ("refund", "pending"),
    ]


def test_transcripts_differ_in_what_is_said_and_not_in_call_ids():
    a, b = (steps_of([*call(name, "track", 1, 2), say(name)]) for name in "ab")
    assert transcript.first_difference(a, b) == 2
    assert transcript.first_difference(a, a[:1]) == 1


def test_calls_are_compared_whatever_is_said_around_them():
    find, track = call("1", "find", 1, 2), call("2", "track", 1, 2)
    a = steps_of([say("Hello."), *find, *track])
    assert transcript.first_different_calls(a, steps_of([*find, say("Hi."), *track])) is None
    assert transcript.first_different_calls(a, steps_of([*find, *call("2", "track", 9, 2)])) == (
        3,
        2,
    )
    assert transcript.first_different_calls(a, steps_of([*find, say("Hi."), say("Bye.")])) == (3, 4)


MARKS_OF_MARKDOWN = ["[", "](", ")", "![", "<", ">", "`", "```", "\n", "|", "-", "#", " ", '"', "*"]
HOSTILE = ["javascript:x", "https://a.example", "data:image/png;base64,AA", "<img src=x>", "&lt;"]


@given(st.lists(st.sampled_from(MARKS_OF_MARKDOWN + HOSTILE), max_size=30).map("".join))
def test_markdown_gives_only_known_elements_and_web_links(text):
    known = "div p br hr a em strong s code pre span blockquote ul ol li h4 h5 h6 table thead tbody"
    for element in html.fromstring(f"<div>{markdown(text)}</div>").iter():
        assert element.tag in [*known.split(), "tr", "th", "td"]
        assert set(element.attrib) <= {"href", "title", "rel", "class", "data-align", "start"}
        assert element.get("href", "https://").startswith(("https://", "mailto:"))


def test_a_score_that_cannot_fail_gets_no_tick():
    soft = {"name": "called_tool", "severity": "soft", "status": "passed", "score": 0.5}
    found = [tones.tone(AssertionResult(**soft, threshold=least)) for least in (None, 0, 0.5)]
    assert found == ["scored_only", "scored_only", "passed"]


def test_an_unknown_cost_is_not_zero_and_a_small_one_is_not_lost():
    costs = [formats.money(usd) for usd in (None, 0, 0.0004, 0.021, 1234.5)]
    assert costs == ["–", "$0.00", "$0.0004", "$0.021", "$1,234.50"]


def test_every_message_is_translated_with_the_same_fields():
    templates = (Path(viewer.__file__).parent / "templates").rglob("*.html")
    text = "".join(template.read_text() for template in templates)
    messages = {message for _, message in re.findall(r"""\b_\((["'])(.+?)\1""", text)}
    assert len(messages) > 100
    assert messages - CHINESE.messages.keys() == set()
    for message, translation in CHINESE.messages.items():
        assert set(re.findall(r"%(?:\(\w+\)s|%)", message)) == set(
            re.findall(r"%(?:\(\w+\)s|%)", translation)
        )


def test_every_stored_value_is_translated():
    kinds = [attempt.Outcome, attempt.StopReason, attempt.ErrorKind, attempt.Phase, run.RunStatus]
    kinds += [evidence.CallStatus, evidence.AssertionStatus, evidence.SpanKind, turn.TurnStatus]
    kinds += [summary.Verdict, comparison.ChangeKind, comparison.ChangeVerdict]
    kinds += [against.BaseVerdict, against.FindingKind, evidence.HiddenTestStatus]
    values = {value for kind in kinds for value in get_args(kind)} | {*MARKS, *TROUBLES}
    assert [value for value in values if CHINESE.term(value).isascii()] == []


def test_every_sentence_is_translated_with_the_same_fields():
    def fields(words):
        return {key: {part[1] for part in Formatter().parse(text)} - {None} for key, text in words}

    assert fields(CHINESE.words.items()) == fields(ENGLISH.words.items())
    assert [key for key, text in CHINESE.words.items() if text.isascii()] == []


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (None, "Evalyard"),
        ("Shop", "Shop"),
        ({"zh-TW": "甲", "zh_CN": "乙"}, "乙"),
        ({"fr": "Un"}, "Un"),
    ],
)
def test_the_projects_name_is_chosen_by_locale(name, shown):
    assert CHINESE.local_name(name) == shown
