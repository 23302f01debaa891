"""A reply's Markdown as HTML that holds none of the reply's own markup and loads nothing."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup, escape

from evalyard.runtime.terminal import printable, spelt_out
from evalyard.viewer.code import highlighted_block

LONGEST_MESSAGE = 50_000
LONGEST_TRANSCRIPT = 300_000
"""Characters that are rendered. The rest is plain, since parsing is slow."""
_MAY_BE_MARKDOWN = re.compile(r"[`*|\[]|__|~~|\b_|<https?:|^\s*(?:[#>+=-]|\d+[.)] )", re.MULTILINE)
_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_DEEPLY_NESTED = re.compile(
    r"^(?:[ \t]*(?:>|[-+*] |\d+[.)] )){10}|^[ \t]{20,}[-+*\d]", re.MULTILINE
)


def looks_like_markdown(text: str) -> bool:
    """The parser drops what is nested too deep, so such a text is left as it is."""
    if len(text) > LONGEST_MESSAGE or not _MAY_BE_MARKDOWN.search(text):
        return False
    return not _DEEPLY_NESTED.search(text)


def markdown(text: str) -> Markup:
    """An entity such as `&#x202e;` is a control character only once it has been parsed."""
    return Markup(spelt_out(_parser().render(printable(text))))


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True, "maxNesting": 50})
    # A definition of a link would vanish from the page, and with it whatever it says.
    parser.enable(["table", "strikethrough"]).disable("reference")
    parser.validateLink = lambda url: bool(_LINK.match(url))  # type: ignore[method-assign]
    rules = {"image": _image, "link_open": _link, "fence": _fence}
    rules |= {"th_open": _cell, "td_open": _cell, "heading_open": _heading}
    for name, rule in (rules | {"heading_close": _heading}).items():
        parser.add_render_rule(name, rule)
    return parser


def _anchor(url: object) -> str:
    return f'<a href="{escape(url)}" title="{escape(url)}" rel="noreferrer nofollow">'


def _link(renderer: RendererHTML, tokens: Sequence[Token], at: int, *_: Any) -> str:
    url = str(tokens[at].attrs["href"])
    return _anchor(url) if url else "<a>"


def _image(renderer: RendererHTML, tokens: Sequence[Token], at: int, *_: Any) -> str:
    """A link, since loading it would tell its host that the transcript was read."""
    url = tokens[at].attrs["src"]
    return f"{_anchor(url)}![{escape(tokens[at].content or url)}]</a>"


def _fence(renderer: RendererHTML, tokens: Sequence[Token], at: int, *_: Any) -> str:
    language = tokens[at].info.strip().partition(" ")[0]
    code = highlighted_block(language, tokens[at].content)
    return f'<pre class="well"><code>{code}</code></pre>\n'


def _cell(renderer: RendererHTML, tokens: Sequence[Token], at: int, *_: Any) -> str:
    """The page's policy allows no inline style."""
    align = str(tokens[at].attrs.get("style", "left")).removeprefix("text-align:")
    return f'<{tokens[at].tag} data-align="{align}">'


def _heading(renderer: RendererHTML, tokens: Sequence[Token], at: int, *_: Any) -> str:
    """It ranks below the page's own headings."""
    level = min(6, int(tokens[at].tag[1]) + 3)
    return f"<h{level}>" if tokens[at].nesting > 0 else f"</h{level}>\n"
