"""Finds a string or a pattern in text. Text that looks the same counts as the same."""

import re
from collections.abc import Mapping, Set
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from evalyard.scoring.arguments import Needle
from evalyard.scoring.look_alikes import fold
from evalyard.scoring.values import fields_of

# A pattern's escapes, its character classes, and its other characters beyond ASCII.
_PATTERN_PART = re.compile(r"(?s)\\[\x00-\x7f]|\[\^?\]?(?:\\.|[^\]\\])*\]|\\?[^\x00-\x7f]")
_CODE_POINT = re.compile(r"(?<!\\)(?:\\\\)*\\[xuUNr]")


def found(needle: Needle, text: str) -> bool:
    """Whether the text contains the string, or the pattern is found in it."""
    if isinstance(needle, str):
        folded = fold(needle)
        # A search for nothing but an odd space or an invisible character is for that very one.
        if folded != needle and not folded.strip():
            return needle in text
        return folded in fold(text)
    if pattern := _folded_pattern(needle):
        return pattern.search(fold(text)) is not None
    return any(needle.search(form) for form in {text, normalize("NFC", text)})


@lru_cache(maxsize=512)
def _folded_pattern(pattern: re.Pattern[str]) -> re.Pattern[str] | None:
    """The pattern for folded text, or `None` if it singles out characters that folding removes."""
    source = normalize("NFC", pattern.pattern)
    classes = "".join(part for part in _PATTERN_PART.findall(source) if part.startswith("["))
    if _CODE_POINT.search(source) or "\r" in source or fold(classes) != classes:
        return None

    def folded(part: re.Match[str]) -> str:
        if part[0][-1].isascii():
            return part[0]
        plain = re.escape(fold(part[0][-1]))
        is_repeated = source.startswith(("*", "+", "?", "{"), part.end())
        return f"(?:{plain})" if is_repeated else plain

    if fold(source) != source and not fold(source).strip():
        return None
    return re.compile(normalize("NFC", _PATTERN_PART.sub(folded, source)), pattern.flags)


def found_within(needle: Needle, value: Any) -> bool:
    """Whether a string inside the value has it. As JSON or a repr, escapes could hide it."""
    value = fields_of(value)
    if isinstance(value, str | bytes):
        return found(needle, value if isinstance(value, str) else value.decode(errors="replace"))
    items = value.values() if isinstance(value, Mapping) else value
    is_container = isinstance(value, Mapping | list | tuple | Set)
    return is_container and any(found_within(needle, item) for item in items)


def text_fits(wanted: Needle | None, text: str | None) -> bool:
    """A filter on a field: none at all, an exact string or a pattern."""
    if wanted is None or text is None:
        return wanted is None
    return wanted == text if isinstance(wanted, str) else found(wanted, text)
