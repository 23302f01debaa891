"""Removes comments from source text, whatever its language."""

import re

_TOKEN = re.compile(
    r"""
      \"\"\"(?:\\.|[^\\])*?\"\"\" | '''(?:\\.|[^\\])*?'''
    | "(?:\\.|[^"\\\n])*+" | '(?:\\.|[^'\\\n])*+' | `(?:\\.|[^`\\])*+`
    | (?P<comment> \#[^\n]* | //[^\n]* | /\*.*?\*/ )
    | /\*.* | \\.
    """,
    re.VERBOSE | re.DOTALL,
)


def without_comments(source: str) -> str:
    """Drops the `#`, `//` and `/* */` comments that lie outside string literals."""
    return _TOKEN.sub(lambda token: "" if token["comment"] else token[0], source)
