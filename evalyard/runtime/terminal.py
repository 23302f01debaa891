"""Text from users and agents stays text on a terminal."""

import re

from evalyard.runtime.secrets import mask

# Controls other than tab and newline, direction overrides, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with credentials masked and control characters spelt out."""
    return spelt_out(mask(text))


def spelt_out(text: str) -> str:
    """Like `printable`, for ids, which are never masked, and for text that was masked before."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
