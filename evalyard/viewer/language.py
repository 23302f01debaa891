"""The languages that the viewer speaks. English is the source, and locales/ has the rest."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evalyard.results.analysis.wording import ENGLISH


@dataclass(frozen=True)
class Language:
    """Its pages are below `prefix`. `words` are for the sentences of summaries and comparisons."""

    tag: str
    name: str
    prefix: str
    words: Mapping[str, str]
    messages: Mapping[str, str] = field(default_factory=dict)

    def gettext(self, message: str) -> str:
        return self.messages.get(message, message)

    def term(self, value: str) -> str:
        """The name of a stored value, such as an outcome."""
        return self.gettext(value.replace("_", " "))

    def local_name(self, name: str | Mapping[str, str] | None) -> str:
        """The project's `name` for this locale, else for its language, else the first."""
        if not isinstance(name, Mapping):
            return name or "Evalyard"
        names = {locale.replace("_", "-").lower(): text for locale, text in name.items()}
        tag = self.tag.lower()
        akin = (text for locale, text in names.items() if locale.split("-")[0] == tag.split("-")[0])
        return names.get(tag) or next(akin, None) or next(iter(names.values()), "Evalyard")


def languages() -> tuple[Language, Language]:
    """English and Simplified Chinese."""
    folder = Path(__file__).parent / "locales"
    words, messages = (
        tomllib.loads((folder / f"zh-CN.{kind}.toml").read_text(encoding="utf-8"))
        for kind in ("sentences", "messages")
    )
    return (
        Language("en", "English", "", ENGLISH),
        Language("zh-CN", "中文", "zh/", {**ENGLISH, **words}, messages),
    )
