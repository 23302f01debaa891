"""Credentials that must not be written anywhere."""

import json
import os
import re
from urllib.parse import quote, unquote, urlsplit

MIN_LENGTH = 12
MASK = "[masked]"
_NAME_PARTS = {"KEY", "TOKEN", "SECRET", "PASSWORD"}
_IN_QUERY = re.compile(r"(?:key|token|secret|password)=([^&]+)", re.IGNORECASE)

_known: set[str] = set()


def remember(value: str | None) -> None:
    """Has this value masked from now on: as it is, escaped, and line by line as in a diff."""
    if not value or len(value) < MIN_LENGTH or value in _known:
        return
    forms = {value, quote(value, safe=""), *(line.strip() for line in value.splitlines())}
    for _ in range(2):  # JSON often holds JSON.
        forms |= {escaped for form in forms for escaped in _escapes(form)}
    _known.update(form for form in forms if len(form) >= MIN_LENGTH)


def _escapes(text: str) -> tuple[str, ...]:
    as_json = json.dumps(text)[1:-1]
    unicode_json = json.dumps(text, ensure_ascii=False)[1:-1]
    return as_json, as_json.replace("/", "\\/"), unicode_json, repr(text)[1:-1]


def is_secret_name(variable: str) -> bool:
    """Whether it has KEY, TOKEN, SECRET or PASSWORD as a part."""
    return not _NAME_PARTS.isdisjoint(variable.upper().split("_"))


def remember_environment() -> None:
    for name, value in os.environ.items():
        if is_secret_name(name):
            remember(value)


def remember_address(url: str) -> None:
    """Remembers an endpoint's password, and the keys in its query."""
    parts = urlsplit(url)
    for value in filter(None, [parts.password, *_IN_QUERY.findall(parts.query)]):
        remember(value)
        remember(unquote(value))


def read_secret(variable: str) -> str | None:
    """The credential in this variable. Adapters and judges read theirs only through here."""
    value = os.environ.get(variable, "").strip() or None
    remember(value)
    return value


def mask(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def clip(text: str, limit: int) -> str:
    """Shortens text for display. It masks first, since half a credential cannot be found."""
    if len(text) <= limit:
        return text
    text = mask(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"
