"""Source files and patches as highlighted lines."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import PurePosixPath
from typing import NamedTuple

from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.util import ClassNotFound

from evalyard.model.evidence import AssertionResult, FileChange
from evalyard.runtime.terminal import printable

HIGHLIGHTED_CHARACTERS = 50_000
"""Of one source file or one attempt's diff. The rest is plain, since lexing is slow."""
HIGHLIGHTED_BLOCK = 10_000
CONTEXT_LINES = 25
_HUNK = re.compile(r"^(@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@.*)\n", re.MULTILINE)
_LANGUAGES = {"python", "py", "json", "bash", "sh", "javascript", "js", "typescript", "ts", "sql"}
_LANGUAGES |= {"go", "rust", "yaml", "toml", "diff", "css"}
_TONES = {"+": "added", "-": "deleted"}


class SourceLine(NamedTuple):
    number: int
    html: Markup
    results: Sequence[AssertionResult]
    errored: bool = False


Stretch = tuple[bool, list[SourceLine]]


class PatchLine(NamedTuple):
    """A line with neither number is a hunk's header or a remark."""

    html: Markup
    old: int | None = None
    new: int | None = None
    tone: str | None = None


class Patch(NamedTuple):
    file: FileChange
    lines: list[PatchLine]


def annotated(
    path: str, text: str, assertions: Sequence[AssertionResult], error_line: int | None = None
) -> list[Stretch]:
    """A file with its results on their lines, in stretches that are near a result or not."""
    results = defaultdict(list)
    for assertion in assertions:
        if assertion.loc:
            results[assertion.loc.line].append(assertion)
    reach = range(-CONTEXT_LINES, CONTEXT_LINES + 1)
    marked = [*results, error_line] if error_line else list(results)
    near = {line + offset for line in marked or [CONTEXT_LINES] for offset in reach}
    lines = (
        SourceLine(number, html, results.get(number, ()), number == error_line)
        for number, html in enumerate(_source_lines(path, text), start=1)
    )
    return [(shown, list(run)) for shown, run in groupby(lines, lambda line: line.number in near)]


def patches(files: Sequence[FileChange]) -> Iterator[Patch]:
    size = 0
    for file in files:
        # Lines that differ only in how they end would look the same.
        text = printable((file.patch or "").replace("\r\n", "␍\n"))
        size += len(text)
        yield Patch(file, list(_patch_lines(file.path, text, size)))


def highlighted_block(language: str, code: str) -> Markup:
    """A reply's block of code, under the name that its fence gives its language."""
    lexer = _lexer_named(language) if len(code) <= HIGHLIGHTED_BLOCK else None
    if lexer is None:
        return escape(code)
    return Markup(highlight(code, lexer, HtmlFormatter(nowrap=True)))


def _patch_lines(path: str, text: str, size: int) -> Iterator[PatchLine]:
    preamble, *parts = _HUNK.split(text)
    if preamble and not parts:
        yield from (PatchLine(escape(line)) for line in preamble.splitlines())
    for header, old, new, body in (parts[at : at + 4] for at in range(0, len(parts), 4)):
        yield PatchLine(escape(header))
        lines = body.removesuffix("\n").split("\n")
        codes = _highlighted(path, [line[1:] for line in lines], size)
        yield from _numbered([line[:1] for line in lines], codes, int(old), int(new))


def _numbered(signs: list[str], codes: list[Markup], old: int, new: int) -> Iterator[PatchLine]:
    for sign, code in zip(signs, codes, strict=True):
        in_old, in_new = sign in " -", sign in " +"
        html = Markup(f"{escape(sign)} {code}")
        yield PatchLine(html, old if in_old else None, new if in_new else None, _TONES.get(sign))
        old, new = old + in_old, new + in_new


@lru_cache(maxsize=16)
def _source_lines(path: str, text: str) -> list[Markup]:
    """Cached, since every attempt of a dataset shows the same file."""
    return _highlighted(path, printable(text).removesuffix("\n").split("\n"), len(text))


def _highlighted(path: str, lines: list[str], size: int) -> list[Markup]:
    lexer = _lexer(PurePosixPath(path).suffix) if size <= HIGHLIGHTED_CHARACTERS else None
    if lexer is None:
        return [escape(line) for line in lines]
    html = highlight("\n".join(lines) + "\n", lexer, HtmlFormatter(nowrap=True))
    return [Markup(line) for line in html.split("\n")[: len(lines)]]


@lru_cache(maxsize=256)
def _lexer_named(language: str) -> Lexer | None:
    """Only common languages, since an agent chooses it and some rare lexers backtrack badly."""
    if language.lower() not in _LANGUAGES:
        return None
    return get_lexer_by_name(language, stripnl=False)


@lru_cache(maxsize=256)
def _lexer(suffix: str) -> Lexer | None:
    try:
        return get_lexer_for_filename(f"file{suffix}", stripnl=False)
    except ClassNotFound:
        return None
