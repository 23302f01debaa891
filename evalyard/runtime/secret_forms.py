"""The forms in which a credential turns up in text, and a search for all of them at once."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus

_SHORTEST_BASE64 = 7
# Where a tool such as `base64` wraps a line: also inside JSON, and with a diff's or YAML's margin.
_WRAP = r"(?:(?:[\r\n]|\\{1,4}[rn]){1,2}[-+ ]{0,16})?"
_WRAP_BYTES = b"\r\n\\rn-+ "
_KEY_BYTES = 16


def forms_of(value: str) -> set[str]:
    """The value as it is, in Base64 and hex, and each of those escaped."""
    raw = value.encode(errors="surrogateescape")
    encoded = {value, raw.hex(), raw.hex().upper(), *_in_base64(raw)}
    forms = {escaped for form in encoded for escaped in _escapes(form)}
    for _ in range(2):  # JSON often holds JSON.
        forms |= {escaped for form in forms for escaped in _in_quotes(form)}
    return forms


def _in_base64(raw: bytes) -> Iterator[str]:
    """For each of three alignments, the characters that do not depend on what is around it."""
    for before in range(3):
        start, end = (before * 8 + 5) // 6, (before + len(raw)) * 8 // 6
        if end - start >= _SHORTEST_BASE64:
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                yield encode(bytes(before) + raw).decode()[start:end]


def _escapes(text: str) -> Iterator[str]:
    """As URLs, HTML, XML, shells and Python's bytes spell it."""
    raw = text.encode(errors="surrogateescape")
    yield text
    for percent in (quote(raw, safe=""), quote(raw), quote_plus(raw), quote(raw, safe="!*'()")):
        yield percent
        yield percent.replace("%", "%25")
        yield re.sub("%..", lambda found: found[0].lower(), percent)
    yield html.escape(text)
    yield html.escape(text, quote=False)
    yield text.replace("'", "'\"'\"'")
    yield text.replace("'", "'\\''")
    yield repr(raw)[2:-1]


def _in_quotes(text: str) -> Iterator[str]:
    """As JSON and `repr` spell it. PHP escapes the slash, and Go what HTML would read."""
    as_json = json.dumps(text)[1:-1]
    yield as_json
    yield as_json.replace("/", "\\/")
    yield json.dumps(text, ensure_ascii=False)[1:-1]
    yield re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", as_json)
    yield repr(text)[1:-1]
    yield repr(text + '"')[1:-2]  # Beside a double quote, a single one is escaped.


class FormSearch:
    """Finds any of many forms in one pass over a text, also where its lines were wrapped.

    The pass leaves out every byte that wrapping may add, from the forms as from the text. It only
    picks the candidates, and an exact pattern then finds their places.
    """

    def __init__(self, forms: Iterable[str]) -> None:
        from ahocorasick_rs import BytesAhoCorasick, Implementation

        by_key: dict[bytes, list[str]] = {}
        for form in forms:
            by_key.setdefault(_unwrapped(form)[-_KEY_BYTES:], []).append(form)
        self._keyless = by_key.pop(b"", [])
        self._forms = list(by_key.values())
        # A DFA searches three times as fast, and is slow to build for many keys.
        kind = Implementation.DFA if len(by_key) < 2000 else None
        self._automaton = BytesAhoCorasick(list(by_key), implementation=kind)

    def spans(self, text: str) -> list[tuple[int, int]]:
        hits = self._automaton.find_matches_as_indexes(_unwrapped(text), overlapping=True)
        if not hits and not self._keyless:
            return []
        candidates = [form for key in {hit[0] for hit in hits} for form in self._forms[key]]
        patterns = map(_pattern, candidates + self._keyless)
        return [found.span() for pattern in patterns for found in pattern.finditer(text)]


def _unwrapped(text: str) -> bytes:
    return text.encode(errors="surrogatepass").translate(None, _WRAP_BYTES)


@lru_cache(maxsize=1024)
def _pattern(form: str) -> re.Pattern[str]:
    return re.compile(_WRAP.join(map(re.escape, form)))
