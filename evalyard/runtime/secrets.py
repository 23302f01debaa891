"""Credentials that must not be written anywhere: those that are known, and those in plain view."""

import base64
import os
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from evalyard.model.errors import UsageError
from evalyard.runtime.secret_forms import FormSearch, forms_of

MIN_LENGTH = 12
"""A shorter key is a placeholder, such as `ollama` or `not-needed`."""
MIN_PASSWORD_LENGTH = 6
MASK = "[masked]"
BLOCK_PREFIX = "prefect.blocks.secret."
_BLOCK = re.compile(rf"{re.escape(BLOCK_PREFIX)}([a-z0-9-]+)")

# Names are matched in capitals with `_` between words. Short words count only at the end, so that
# FIRST_PASS_MODEL and AUTH_MODE are settings. PWD alone is the working folder.
_PASSWORD_NAME = re.compile(r"(PASS(WORD|WD|PHRASE)|(^|_|DB|PG)PASS|_PWD?)(_?\d+)?$")
_KEY_NAME = re.compile(
    r"(^|_|API|APP|ACCESS|SECRET|PRIVATE|LICENSE|MASTER)KEYS?\d*(_|$)|(TOKEN|SECRET)S?\d*(_|$)"
    r"|PASS(WORD|WD|PHRASE)"
    r"|(^|_)(PAT|AUTH|AUTH_STRING|AUTH_HEADER|AUTHORIZATION|BEARER|JWT|COOKIE|CREDS|CREDENTIALS?"
    r"|WEBHOOK|WEBHOOK_URL)(_?\d+)?$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")
_NOT_A_WORD = re.compile(r"(?=.*[^\W\d_]).*(\d|[^\w .-])")
_SHORTEST_WORD = 8
_SHORT_TEXT = 200
# Stock passwords are no secret, and are common in other text.
_STOCK_PASSWORDS = re.compile(
    "password|postgres(ql)?|rabbitmq|minioadmin|localhost|changeme|disabled|required|optional",
    re.IGNORECASE,
)
_LIST_ITEM = re.compile(r"[^\s,;:\"'\[\]]+")
_SETTING = re.compile(r"(?<![\w-])([\w-]+)=([^;&,\s]+)")
# A whole value that is a URL may have any character in its password, as people type them.
_LOGIN = re.compile(r"[\w+.:-]+://(([^:/@]*)(?::(?!\d{1,5}[/?])(.*))?)@[^@]*")

# Each finds a credential by what stands around it, in any text that has the marker.
_IN_URL = r"[^\s/?#\"<>\\{}]"
_RANDOM = r"(?=[\w%.~+/=-]{0,64}\d)([\w%.~+/=-]{16,})"
_KEY_IN_QUERY = (
    r"(?i:(?:api|access|auth|client|subscription|x-amz-security|x-amz|x-goog)?[_-]?"
    rf"(?:key|token|secret|password|sig|signature))={_RANDOM}"
)
_IN_PLAIN_VIEW = (
    # A password, but neither a port, a template's variable, asterisks nor the word itself.
    (
        "@",
        re.compile(
            rf":\\*/\\*/(?:(?!:){_IN_URL}){{0,256}}:"
            rf"(?!\d{{1,5}}[',;)\]|]|\$[A-Z_]+@|\*+@|%s@|(?:your_?)?password@)({_IN_URL}{{1,4096}})@"
        ),
    ),
    # A token in the user's place, as git has it.
    ("@", re.compile(r"://(?=[\w-]{0,64}\d)([\w-]{20,})(?::[\w-]*)?@")),
    # Two patterns, since one that starts with a single character is found much faster.
    ("://", re.compile(rf"\?{_KEY_IN_QUERY}")),
    ("://", re.compile(f"&{_KEY_IN_QUERY}")),
    ("uthorization", re.compile(r"uthorization[\\\"':=, b]{1,8}Basic ([A-Za-z0-9+/]{8,}=*)")),
    ("uthorization", re.compile(rf"uthorization[\\\"':=, b]{{1,8}}(?i:bearer|token) {_RANDOM}")),
)

_known: set[str] = set()
"""Every form of every credential."""
_search: tuple[set[str], int, FormSearch] | None = None
"""With the set that it was made from, and that set's size at the time."""
read_block: Callable[[str], str | None] | None = None
"""Gives the value of a Prefect Secret block. The command and `run()` set it."""


def register_secret(value: str) -> str:
    """Has a credential masked in all that Evalyard stores, prints or sends to Prefect.

    Args:
        value: The credential, of at least 6 characters. It is returned as it is.

    Example:
        key = register_secret(vault.read("shop/api-key"))
    """
    if not isinstance(value, str) or len(value.strip()) < MIN_PASSWORD_LENGTH:
        raise UsageError(
            f"register_secret takes a string of at least {MIN_PASSWORD_LENGTH} characters. "
            "Masking a shorter one would spoil ordinary text."
        )
    remember(value)
    _known.update(forms_of(value.strip()))
    return value


def remember(value: str | None) -> None:
    """Has this value masked from now on, in all its forms, and line by line as in a diff."""
    if value and value not in _known:
        for part in {value, *(line.strip() for line in value.splitlines())}:
            if len(part) >= MIN_LENGTH:
                _known.update(forms_of(part))


def remember_password(value: str) -> None:
    """People choose short ones too. The shortest words and numbers are common in other text."""
    remember(value)
    shortest = MIN_PASSWORD_LENGTH if _NOT_A_WORD.match(value) else _SHORTEST_WORD
    if shortest <= len(value) < MIN_LENGTH and not _STOCK_PASSWORDS.fullmatch(value):
        _known.update(forms_of(value))


def is_secret_name(variable: str) -> bool:
    """Whether a variable, header or flag of this name holds a credential."""
    name = _in_capitals(variable)
    return bool(_KEY_NAME.search(name) or _PASSWORD_NAME.search(name))


def _in_capitals(name: str) -> str:
    return _WORD_BREAK.sub("_", name).upper()


def remember_environment() -> None:
    remember_variables(os.environ)


def remember_variables(variables: Mapping[str, Any]) -> None:
    """Remembers the credentials among variables, headers or flags, and inside their values."""
    for name, value in variables.items():
        if isinstance(value, Mapping):
            remember_variables(value)
        elif isinstance(value, str):
            _remember_named(str(name), value.strip())
            remember_address(value.strip())


def _remember_named(name: str, value: str) -> None:
    # GOOGLE_APPLICATION_CREDENTIALS and SSH_KEY_PATH only say where a credential is.
    if not is_secret_name(name) or (os.path.isabs(value) and os.path.exists(value)):
        return
    if _PASSWORD_NAME.search(_in_capitals(name)):
        remember_password(value)
    remember(value)
    for item in _LIST_ITEM.findall(value):  # Several keys, or one after `Bearer`.
        if len(item) >= 2 * MIN_LENGTH or not item.replace("_", "").isalpha():
            remember(item)


def remember_address(url: str) -> None:
    """Remembers the login in a URL, and the keys in its query or in a connection string."""
    if login := _LOGIN.fullmatch(url):
        both, user, password = login.groups("")
        remember_password(password)
        remember_password(unquote(password))
        if password:  # As a Basic header holds them, however short the password is.
            remember(base64.b64encode(os.fsencode(unquote(both))).decode())
        if len(user) >= 2 * MIN_LENGTH:
            remember(user)
    for name, value in _SETTING.findall(url):
        _remember_named(name, value)
        _remember_named(name, unquote(value))
    for start, end in _in_plain_view(url):
        remember(url[start:end])


def block_named(text: str) -> str | None:
    """The `NAME` in `prefect.blocks.secret.NAME`."""
    found = _BLOCK.fullmatch(text)
    return found[1] if found else None


def read_blocks_into_environment() -> None:
    """Gives each variable whose value names a Secret block the value of that block."""
    for variable, text in list(os.environ.items()):
        if read_block and (name := block_named(text)):
            if (value := read_secret(text)) is None:
                raise UsageError(f"{variable} names the Secret block {name}, which Prefect lacks.")
            remember_password(value)
            os.environ[variable] = value


def read_secret(variable: str) -> str | None:
    """The credential in this variable or block. Adapters and judges read theirs only here."""
    block = block_named(variable)
    found = read_block(block) if block and read_block else os.environ.get(variable)
    value = (found or "").strip() or None
    remember(value)
    return value


def mask(text: str) -> str:
    """The text with `[masked]` for each credential. Text that holds none is returned itself."""
    if len(text) < MIN_PASSWORD_LENGTH:
        return text
    find = _spans_in_short_text if len(text) <= _SHORT_TEXT else _spans_in
    spans = find(text, _search_for_known() if _known else None)
    if not spans:
        return text
    parts, done = [], 0
    for start, end in spans:
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def _spans_in(text: str, known: FormSearch | None) -> list[tuple[int, int]]:
    return sorted(_in_plain_view(text) + (known.spans(text) if known else []))


_spans_in_short_text = lru_cache(maxsize=2048)(_spans_in)
"""Most short texts are keys and names, which every attempt repeats."""


def _in_plain_view(text: str) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for marker, pattern in _IN_PLAIN_VIEW:
        if marker in text:
            spans += (found.span(1) for found in pattern.finditer(text) if found[1] != MASK)
    return spans


def _search_for_known() -> FormSearch:
    global _search
    if _search is None or _search[0] is not _known or _search[1] != len(_known):
        forms = _known.copy()  # Another thread may be adding to it.
        _search = _known, len(forms), FormSearch(forms)
        _spans_in_short_text.cache_clear()  # Its keys hold the search before.
    return _search[2]


def clip(text: str, limit: int) -> str:
    """Shortens text for display. It masks first, since half a credential cannot be found."""
    if len(text) <= limit:
        return text
    text = mask(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"
