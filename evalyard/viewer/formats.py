"""How values are written on a page. One that is unknown is a dash, never 0."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime

from markupsafe import Markup

from evalyard.results.analysis import wording
from evalyard.runtime.secrets import clip
from evalyard.runtime.terminal import printable

UNKNOWN = "–"
LONGEST_TEXT = 1_000_000
"""Characters of one value. `evalyard show` and `export` give the rest."""


def percent(rate: float | None) -> str:
    return UNKNOWN if rate is None else wording.percent(rate)


def money(usd: float | None, partial: bool = False) -> str:
    """`partial` says that there is more, of an unknown amount."""
    if usd is None:
        return UNKNOWN
    digits = 2 if usd >= 0.1 else 4 if usd >= 0.001 else 6
    amount = re.sub(r"(\.\d\d\d*?)0+$", r"\1", f"{usd:,.{digits}f}")
    return f"{'≥ ' if partial else ''}${amount}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def number(count: int | None) -> str:
    return UNKNOWN if count is None else f"{count:,}"


def decimal(score: float) -> str:
    return f"{score:.3f}".removesuffix("0")


def amount(value: float | None, sign: str = "") -> str:
    """A score, in any unit."""
    return UNKNOWN if value is None else wording.amount(value, sign)


def chance(p_value: float | None) -> str:
    return UNKNOWN if p_value is None else f"p {wording.chance(p_value)}"


def sparkline(values: Sequence[float]) -> str:
    """The points of a line in a box of 100 by 20. It starts at 0, so that noise looks flat."""
    low = min(0, *values)
    height = max(0, *values) - low or 1
    step = 100 / (len(values) - 1)
    return " ".join(
        f"{at * step:.1f},{20 - (value - low) / height * 20:.1f}" for at, value in enumerate(values)
    )


def breakable(name: str) -> Markup:
    """An id that wraps after its slashes, and not inside a word or a number."""
    return Markup("/<wbr>").join(printable(name).split("/"))


def utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def share(part: float) -> str:
    """A length in SVG, which needs no inline style."""
    return f"{part:.2%}"


def pretty(value: object) -> str:
    """Text as it is, and anything else as indented JSON."""
    return clip(_text(value, indent=2), LONGEST_TEXT)


def gist(value: object) -> str:
    """The start of a value, on one line."""
    if isinstance(value, dict):
        value = ", ".join(f"{key}={_text(item)}" for key, item in value.items())
    return "" if value is None else clip(_text(value), 160)


def _text(value: object, indent: int | None = None) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, indent=indent, default=str)


FILTERS = (
    *(percent, money, duration, number, decimal, amount, chance),
    *(sparkline, breakable, utc, share, pretty, gist),
)
