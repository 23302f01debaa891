"""Reads the number that an answer gives, exactly."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from numbers import Rational, Real
from typing import Any

from evalyard.scoring.look_alikes import fold

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
# Other spellings, rewritten before folding would run their digits together.
_SPELLINGS = (
    (re.compile(r"(?<=\d)(?:\{,\}|\\?[,!]\\!|\\,|[\u00a0\u2009\u202f_'’])(?=\d{3}(?!\d))"), ","),
    (re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}"), r" \1/\2"),
    (re.compile("(?<=[0-9])(?=[¼-¾⅐-⅞])"), " "),
    (re.compile(r"\b(?:USD|EUR|GBP|JPY|CNY|INR|CHF|Rs)(?=-?\d)"), " "),
    (re.compile("⁻?[⁰¹²³⁴-⁹]+"), r"^\g<0>"),
)
# Digits and whatever joins them, so that the end of `3:45` or `1,5` is not taken for a number.
# Those of a name, such as H2O, m^2 or COVID-19, are matched as `word` and passed over.
_TOKEN = re.compile(
    r"(?P<word>[A-Za-z]+(?:\^\{?-?|-)?\d+(?:\.\d+)*|[A-Za-z]+)"
    r"|(?P<minus>(?<![A-Za-z\d)%-])-(?:\\?[$€£¥₹])?)?"
    r"(?P<digits>(?:\d+ +(?=\d+/\d))?(?:(?<![\w.])\.)?\d+(?:(?:[.,:/]|\^\{?-?|[eE][-+]?)\d+)*)"
    rf"(?: (?P<scale>{'|'.join(_SCALES)})\b)?"
)
_DECIMAL = re.compile(r"([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d*)(\.\d+)?([eE][-+]?\d{1,3})?")
_FRACTION = re.compile(r"(?:(\d+) +)?(\d+)/(0*[1-9]\d*)")
_MAX_DIGITS = 1000


def exact(value: Any) -> Fraction | None:
    """A finite number as a fraction. A float keeps 15 digits, so that 0.1 + 0.2 is 0.3."""
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        return None
    if isinstance(value, Rational):
        return Fraction(int(value.numerator), int(value.denominator))
    if not math.isfinite(value):
        return None
    return Fraction(value if isinstance(value, Decimal) else f"{float(value):.15g}")


def numbers_in(text: str) -> list[tuple[str, Fraction | None]]:
    """Each number as it is written, with its value if it has just one reading."""
    for spelling, plain in _SPELLINGS:
        text = spelling.sub(plain, text)
    tokens = _TOKEN.finditer(fold(text))
    return [(token[0], _value(token)) for token in tokens if token["digits"]]


def _value(token: re.Match[str]) -> Fraction | None:
    digits = token["digits"]
    if len(digits) > _MAX_DIGITS:
        return None
    if fraction := _FRACTION.fullmatch(digits):
        whole, numerator, denominator = map(int, fraction.groups("0"))
        value = whole + Fraction(numerator, denominator)
    elif _DECIMAL.fullmatch(digits):
        value = Fraction(digits.replace(",", ""))
    else:
        return None
    value *= _SCALES.get(token["scale"], 1)
    return -value if token["minus"] else value
