"""Turns a page into HTML. Every link is relative, so a page works wherever its folder is put."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any
from zlib import crc32

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_json

from evalyard.results.analysis import wording
from evalyard.results.analysis.judged import question_of
from evalyard.runtime.terminal import printable
from evalyard.scoring.turns import last_error
from evalyard.viewer import attachments, charts, flow_links, formats, paths, tones
from evalyard.viewer.language import Language, languages
from evalyard.viewer.markdown import markdown
from evalyard.viewer.pages.page import Page

STATIC = Path(__file__).parent / "static"
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'"
)


class Renderer:
    """`name` is the project's, as configured."""

    def __init__(self, name: str | Mapping[str, str] | None) -> None:
        self.languages = english, chinese = languages()
        self._environments = {
            language.tag: _environment(language, other, language.local_name(name))
            for language, other in ((english, chinese), (chinese, english))
        }

    def render(self, page: Page, language: Language, stamp: str | None = None) -> str:
        """With the store's `stamp` the page follows the server; without, it stands alone."""
        home = "../" * page.path.count("/")
        root = home + "../" * language.prefix.count("/")
        template = self._environments[language.tag].get_template(f"{page.template}.html")
        return template.render(page.context, path=page.path, home=home, root=root, stamp=stamp)


def _environment(language: Language, other: Language, name: str) -> Environment:
    environment = Environment(
        loader=PackageLoader("evalyard.viewer"),
        extensions=["jinja2.ext.do", "jinja2.ext.i18n"],
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.install_gettext_callables(language.gettext, None, newstyle=True)  # type: ignore[attr-defined]
    environment.policies["json.dumps_function"] = lambda value, **_: to_json(value).decode()
    filters = (*formats.FILTERS, *tones.FILTERS, markdown, question_of, last_error)
    environment.filters |= {one.__name__: one for one in filters}
    environment.filters |= {
        "term": language.term,
        "digest": lambda content: crc32(content.encode()),
        "summary_sentences": partial(wording.summary_sentences, words=language.words),
        "comparison_sentences": partial(wording.comparison_sentences, words=language.words),
        "bisection_sentences": partial(wording.bisection_sentences, words=language.words),
        "span": partial(wording.span, words=language.words),
    }
    environment.tests["judged"] = lambda check: bool(check.judgement or check.rationale)
    environment.globals |= {"language": language, "other_language": other, "project_name": name}
    environment.globals |= {"paths": paths, "charts": charts, "policy": POLICY}
    environment.globals |= {"attachments": attachments, "flow_links": flow_links}
    return environment


def _as_text(value: Any) -> Any:
    """Spells out control characters in whatever a template prints, before it is escaped."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
