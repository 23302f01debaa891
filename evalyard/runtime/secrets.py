"""Credentials that must not be written anywhere."""

import os

MIN_LENGTH = 12
MASK = "[masked]"
_NAME_PARTS = {"KEY", "TOKEN", "SECRET", "PASSWORD"}

_known: set[str] = set()


def remember(value: str | None) -> None:
    """Has this value masked from now on."""
    if value and len(value) >= MIN_LENGTH:
        _known.add(value)


def remember_environment() -> None:
    """Remembers each variable that has KEY, TOKEN, SECRET or PASSWORD as a part of its name."""
    for name, value in os.environ.items():
        if _NAME_PARTS.intersection(name.upper().split("_")):
            remember(value)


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
