"""Matchers, and the language that describes a tool's input."""

import copy
import json
import math
import re
from types import SimpleNamespace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic import BaseModel

from evalyard import expect as e
from evalyard.scoring.comments import without_comments
from evalyard.scoring.input_patterns import fits
from evalyard.scoring.values import difference
from tests.scoring.harness import attempt

LEAVES = st.none() | st.booleans() | st.integers(-2, 2) | st.floats() | st.text("aé.", max_size=2)
KEYS = st.text("abc", max_size=2)
JSON = st.recursive(
    LEAVES,
    lambda it: st.lists(it, max_size=3) | st.dictionaries(KEYS, it, max_size=3),
    max_leaves=8,
)


class Order(BaseModel):
    id: int


async def later(value):
    return value


def exited(code):
    return SimpleNamespace(command="make test", exit_code=code, stdout="3 failed", stderr="")


@pytest.mark.parametrize(
    ("value", "matcher", "score"),
    [
        (1042, e.includes("04"), 1),
        ("abc", e.includes("a.c"), 0),
        ("abc", e.includes(re.compile("a.c")), 1),
        (None, e.includes("None"), 0),
        (None, e.excludes("x"), 0),
        ("abc", e.excludes("x"), 1),
        ("abc", e.excludes("b"), 0),
        ("a # TODO\n/* TODO */ b // TODO", e.includes("TODO", strip_comments=True), 0),
        ("url = 'http://x/#TODO'", e.excludes("TODO", strip_comments=True), 0),
        ({"a": [1, math.nan], "b": 2}, e.equals({"b": 2.0, "a": [1, float("nan")]}), 1),
        ([True], e.equals([1]), 0),
        ({"a": 1, "b": None}, e.equals({"a": 1}), 0),
        ("1", e.equals(1), 0),
        (Order(id=1), e.equals({"id": 1}), 1),
        ({"id": 1}, e.matches(Order), 1),
        ({"id": "x"}, e.matches(Order), 0),
        (None, e.matches(Order), 0),
        ([1], e.matches(list[int]), 1),
        ({"id": 1}, e.matches({"type": "object", "required": ["id"]}), 1),
        ("{}", e.matches({"type": "object"}), 1),
        ("kitten", e.similarity("sitting"), 4 / 7),
        ("", e.similarity(""), 1),
        (None, e.similarity("None"), 0),
        (2, e.satisfies(lambda n: n > 1), 1),
        (0, e.satisfies(later), 0),
        (0, e.satisfies(lambda n: 1 / n), None),
        ("a", e.satisfies(lambda text: text.isdigit), None),
        (0, e.is_defined(), 1),
        (None, e.is_defined(), 0),
        (True, e.is_true(), 1),
        (1, e.is_true(), 0),
        (False, e.is_false(), 1),
        (None, e.is_false(), 0),
        (exited(0), e.command_succeeded(), 1),
        (exited(2), e.command_succeeded(), 0),
        (0, e.command_succeeded(), None),
        (0.25, e.make_assertion("own", later), 0.25),
        *[(bad, e.make_assertion("own", later), None) for bad in (2, -1, math.nan, None, "1")],
    ],
)
async def test_matcher(value, matcher, score):
    async def test(t):
        t.check(value, matcher)

    [found] = (await attempt(test)).assertions
    assert found.score == score
    assert score == 1 or found.detail


@pytest.mark.parametrize(
    ("weigh", "severity", "threshold", "lenient", "strict"),
    [
        (lambda it: it, "soft", 0.6, "passed", "failed"),
        (lambda it: it.gate(), "gate", 0.6, "failed", "failed"),
        (lambda it: it.gate(0.5), "gate", 0.5, "passed", "passed"),
        (lambda it: it.gate(0.9).at_least(0.7), "soft", 0.7, "passed", "failed"),
        (lambda it: it.at_least(0.1).gate(), "gate", 0.1, "passed", "passed"),
    ],
)
async def test_severity_on_a_matcher_and_on_a_handle(weigh, severity, threshold, lenient, strict):
    half = e.similarity("ab")

    async def test(t):
        t.check("ax", weigh(half))
        weigh(t.check("ax", half))

    done = await attempt(test)
    assert [(one.severity, one.threshold) for one in done.assertions] == [(severity, threshold)] * 2
    assert (done.outcome, (await attempt(test, strict=True)).outcome) == (lenient, strict)
    assert (half.weight.severity, half.weight.threshold) == ("soft", 0.6)


@pytest.mark.parametrize(
    ("expected", "actual", "holds"),
    [
        ({"a": {"b": 1}}, {"a": {"b": 1.0, "c": 2}, "d": 3}, True),
        ({"a": None}, {}, False),
        ({}, "text", False),
        ([1], [1, 2], False),
        ([{"a": 1}], [{"a": 1, "b": 2}], True),
        (["a"], "a", False),
        ({"a": True}, {"a": 1}, False),
        ({"a": "x.z"}, {"a": "xyz"}, False),
        (re.compile('"city": "Zürich"'), {"to": {"city": "Zürich"}}, True),
        ({"a": re.compile("x")}, {"a": "y", "b": "x"}, False),
        ({"a": re.compile("^10")}, {"a": 1042}, True),
        ({"a": lambda n: n > 1}, {"a": 2}, True),
        (lambda input: "b" in input, {"a": 2}, False),
        ({"a": e.includes("x")}, {"a": "y"}, False),
    ],
)
def test_input_language(expected, actual, holds):
    assert fits(expected, actual) is holds


def canonical(value):
    """Equal for exactly the values that `equals` takes to be equal."""
    if isinstance(value, dict):
        return {key: canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return [canonical(item) for item in value]
    return ("nan",) if value != value else (isinstance(value, bool), value)


@given(JSON, JSON)
def test_equality_agrees_with_a_plain_model_and_implies_a_fit(a, b):
    assert difference(a, copy.deepcopy(a)) is None and fits(a, json.loads(json.dumps(a)))
    assert (difference(a, b) is None) == (canonical(a) == canonical(b))
    assert (difference(a, b) is None) == (fits(a, b) and fits(b, a))


@given(st.dictionaries(KEYS, JSON, min_size=1, max_size=3), JSON)
def test_an_extra_key_is_ignored_and_a_missing_one_is_not(whole, value):
    assert fits(whole, {**whole, "extra": value})
    assert not fits({**whole, "extra": value}, whole)


@given(st.text("ab\"'#/*\\ \n", max_size=12), st.text("ab\"'#/ ", max_size=8))
def test_comments_go_and_string_literals_stay(inside, comment):
    assume("*/" not in comment + "*")
    literal = json.dumps(inside)
    source = f"f({literal}, /*{comment}*/ 1) #{comment}\ng({literal}) //{comment}"
    assert without_comments(source) == f"f({literal},  1) \ng({literal}) "
