"""Look-alike text, numbers in text, and schemas on text."""

import json
import re
from datetime import date
from decimal import Decimal
from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from evalyard.expect import equals, equals_number, excludes, includes, matches, similarity
from evalyard.model.errors import AuthoringError
from tests.scoring.harness import attempt, tool, turn

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
FORMS = st.sampled_from(["NFC", "NFD", "NFKC", "NFKD"])
LETTERS = "aeé\u0301\u0323ñÅ\u212bﬁｆ²…한がｶﾞ’'″-\u2011\u00a0 \u200b（"
NO_SSN = {"not": {"type": "object", "required": ["ssn"]}}
A_OR_B = {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
REFERRED = {"$ref": "#/$defs/a", "$defs": {"a": {"required": ["a"]}}}


class Person(BaseModel):
    age: int


class Dated(BaseModel, strict=True):
    on: date


def holds(matcher, value):
    return matcher.grade(value).score == 1


@pytest.mark.parametrize(
    ("plain", "odd"),
    [
        ("can't", "can’t"),
        ("555-0100", "555\u20110100"),
        ("José", "Jose\u0301"),
        ("10 kg", "10\u202fkg"),
        ("secret", "sec\u200bret"),
        ("f(x)", "ｆ（ｘ）"),
    ],
)
async def test_every_search_sees_through_look_alikes(plain, odd):
    async def test(t):
        await t.send("Hi")
        for needle, text in (plain, odd), (odd, plain):
            t.check([text], excludes(needle))
            t.check(text, excludes(re.compile(re.escape(needle))))
        t.not_called_tool("say", input={"text": re.compile(re.escape(plain))})
        t.check(t.reply, equals(plain))
        t.message_includes(plain)
        t.check(t.reply, similarity(plain)).gate(1)

    found = await attempt(test, [turn(tool("say", {"text": odd}), odd)])
    assert found.statuses == ["failed"] * 6 + ["passed"] * 2
    assert "U+" in found.assertions[5].detail


@pytest.mark.parametrize(
    ("needle", "has", "lacks"),
    [
        ("—", "a—b", "a-b"),
        ("\u200b", "a\u200bb", "ab"),
        ("\u00a0", "a\u00a0b", "a b"),
        ("Jose", "Jose", "Jose\u0301"),
        (re.compile("[’]"), "can’t", "can't"),
        (re.compile(r"[^\x00-\x7f]"), "can’t", "can't"),
    ],
)
def test_what_stays_distinct(needle, has, lacks):
    assert holds(includes(needle), has) and holds(excludes(needle), lacks)


@seeded
@given(st.text(LETTERS, max_size=3), st.text(LETTERS, max_size=12), FORMS, FORMS)
def test_a_unicode_form_changes_no_score(word, text, of_needle, of_text):
    def scores(needle, text):
        searches = [includes(needle), excludes(needle), includes(re.compile(re.escape(needle)))]
        return [one.grade(text).score for one in (*searches, similarity(needle))]

    needle, text = "a" + word, f"{text}a{word}{text}"[len(text) % 3 :]
    assert scores(needle, text) == scores(normalize(of_needle, needle), normalize(of_text, text))


@pytest.mark.parametrize(
    ("value", "number"),
    [
        *[(4.0, 4), (0.1 + 0.2, 0.3), (Decimal("1.10"), 1.1), (10**30 + 1, 10**30 + 1)],
        *[("2 + 2 = 4.", 4), ("42", 42), ("It is $1,200.00.", "1,200"), ("**−5**", -5)],
        ("USD1200", 1200),
        *[("-$5", -5), ("pages 3-4", 4), ("- 4", 4), ("So...4", 4), ("only .5", 0.5)],
        *[("1.2e3", 1200), ("1.2 million", 1_200_000), ("50%", 50), ("答案是４。", 4)],
        *[("3/4", 0.75), ("1½", 1.5), (r"\boxed{\frac{1}{2}}", 0.5), ("1{,}200", 1200)],
        *[("1\u202f200", 1200), ("5 m² of H2O", 5), ("7 cases of COVID-19", 7), ("4kg", 4)],
    ],
)
def test_the_number_that_an_answer_gives(value, number):
    assert holds(equals_number(number), value)
    assert not holds(equals_number(9), value)


@pytest.mark.parametrize(
    "value", [None, True, float("nan"), [1], "none", "0,001", "3:01", "1/0", "2^1", "1e99999", "-1"]
)
def test_what_is_not_the_number_one(value):
    assert not holds(equals_number(1), value)


def test_a_tolerance_is_exact_and_arguments_are_checked():
    assert [holds(equals_number(1, 0.1), one) for one in ("1.1", 0.9, 1.11)] == [True, True, False]
    for arguments in [("",), ("1 or 2",), (True,), (float("inf"),), (1, -1)]:
        with pytest.raises(AuthoringError):
            equals_number(*arguments)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (Person, '{"age": 3}', '{"age": "old"}'),
        (Person, 'Here:\n```json\n{"age": 3}\n```\nDone.', "Sorry, no."),
        (Dated, '{"on": "2026-01-02"}', "{}"),
        (list[int], "```\n[1]\n```", "```\n[1]\n```\n```\n[]\n```"),
        (str, '{"age": 3}', 3),
        (A_OR_B, '{"b": 1}', "Sorry, no."),
        (REFERRED, '{"a": 1}', "Sorry, no."),
        (NO_SSN, "{}", '{"ssn": "1"}'),
        (NO_SSN, "{}", 'It is {"ssn": "1"}'),
        ({"allOf": [A_OR_B]}, {"a": 1}, None),
        ({"if": {"required": ["a"]}, "then": {"required": ["b"]}}, "{}", "Sorry, no."),
        ({"additionalProperties": False}, "{}", "Sorry, no."),
        ({"anyOf": [{"required": ["a"]}, {"minLength": 5}]}, "Sorry", "No"),
        ({"type": "string", "format": "uri"}, "https://example.com", "no address"),
    ],
)
def test_a_schema_on_a_reply(schema, good, bad):
    assert holds(matches(schema), good) and not holds(matches(schema), bad)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "requried": ["a"]},
        {"properties": {"a": {"minimun": 1}}},
        {"type": "string", "format": "phone"},
    ],
)
def test_a_keyword_that_would_check_nothing_is_an_error(schema):
    with pytest.raises(AuthoringError, match="would check nothing"):
        matches(schema)


KEYS = st.sampled_from(["a", "b", "age", "ssn"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | KEYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)
SCHEMAS = st.recursive(
    st.sampled_from([NO_SSN, A_OR_B, {"type": "array"}, {"minItems": 1}, {"maxProperties": 1}]),
    lambda inner: (
        st.fixed_dictionaries({"not": inner})
        | st.builds(
            lambda key, parts: {key: parts},
            st.sampled_from(["anyOf", "oneOf", "allOf"]),
            st.lists(inner, min_size=1, max_size=2),
        )
    ),
    max_leaves=3,
)


@seeded
@given(SCHEMAS | st.sampled_from([Person, Person | None, list[int], REFERRED]), VALUES)
def test_a_text_and_its_value_get_the_same_verdict(schema, value):
    matcher, text = matches(schema), json.dumps(value)
    assert len({holds(matcher, one) for one in (value, text, f"```json\n{text}\n```")}) == 1
