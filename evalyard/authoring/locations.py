"""Where in the user's source something was called."""

import linecache
import os
import sys
from functools import lru_cache
from itertools import islice
from types import CodeType, TracebackType
from typing import NamedTuple

from evalyard.model.events import Loc
from evalyard.runtime.root import project_relative
from evalyard.runtime.secrets import clip

_AUTHORING = os.path.dirname(__file__) + os.sep
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class SourceLocation(NamedTuple):
    loc: Loc
    source: str

    def __str__(self) -> str:
        return f"{self.loc.file}:{self.loc.line}"


def here() -> SourceLocation:
    """The place of the nearest caller outside this package."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_AUTHORING):
        frame = frame.f_back
    return _place(frame.f_code.co_filename, frame.f_code, frame.f_lasti, frame.f_lineno)


def raised_at(traceback: TracebackType | None) -> SourceLocation | None:
    """The place of a traceback's last frame, unless that is Evalyard's own."""
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    if traceback is None or (code := traceback.tb_frame.f_code).co_filename.startswith(_PACKAGE):
        return None
    return _place(code.co_filename, code, traceback.tb_lasti, traceback.tb_lineno)


@lru_cache(maxsize=4096)
def _place(file: str, code: CodeType, offset: int, line: int) -> SourceLocation:
    # `file` is part of the key because equal code in two files compares equal.
    _, last, column, _ = next(islice(code.co_positions(), offset // 2, None))
    lines = linecache.getlines(file)[line - 1 : last or line]
    source = " ".join(text.strip() for text in lines).replace("( ", "(").replace(", )", ")")
    loc = Loc(file=project_relative(file), line=line, column=None if column is None else column + 1)
    return SourceLocation(loc, clip(source if len(lines) > 1 else "".join(lines).strip(), 500))
