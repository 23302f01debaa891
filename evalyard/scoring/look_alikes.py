"""Characters that look the same, and those that cannot be seen."""

import re
from itertools import zip_longest
from unicodedata import name, normalize

# What Unicode's compatibility forms leave apart. An em dash does not look like a hyphen.
_PLAIN = {
    **dict.fromkeys("‘’‚‛ʼʹ′", "'"),
    **dict.fromkeys("“”„‟", '"'),
    **dict.fromkeys("‐‒–−⁃", "-"),
    **dict.fromkeys("⁄∕", "/"),
    **dict.fromkeys("\u2028\u2029", "\n"),
    "―": "—",
}
_INVISIBLE = "\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff"
_ODD = re.compile(f"[{''.join(_PLAIN)}{_INVISIBLE}\U000e0000-\U000e01ef]")


def fold(text: str) -> str:
    """One spelling for all the texts that look like this one."""
    if not text.isascii():
        plain = _ODD.sub(lambda odd: _PLAIN.get(odd[0], ""), normalize("NFKD", text))
        text = normalize("NFC", plain)
    return text.replace("\r\n", "\n")


def hidden_difference(actual: str, expected: str) -> str | None:
    """Where two unequal texts that look the same first differ, by code point."""
    if fold(actual) != fold(expected):
        return None
    pairs = enumerate(zip_longest(actual, expected))
    position = next(index for index, (one, other) in pairs if one != other)
    wanted, got = (_spelt(text[position : position + 2]) for text in (expected, actual))
    return f"They only look the same: from character {position + 1}, expected {wanted}, got {got}"


def _spelt(characters: str) -> str:
    """The first character, and the second if it may be an accent on it."""
    shown = characters[:1] if characters[1:].isascii() else characters
    return " + ".join(f"U+{ord(one):04X} {name(one, '')}".strip() for one in shown) or "the end"
