"""What a program printed, and what a parser makes of it."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from evalyard.model.errors import AgentError
from evalyard.model.turn import Turn

Json = dict[str, Any]


@dataclass(frozen=True)
class ProgramOutput:
    """`exit_code` is `None` when the program was cut short."""

    stdout: str
    stderr: str = ""
    exit_code: int | None = None


@dataclass(frozen=True)
class Reading:
    """A turn as far as it got.

    `finished` is whether the program marked its end. `error` is trouble that is not the agent's
    performance, and `session_id` is what to resume with.
    """

    turn: Turn
    finished: bool = True
    error: AgentError | None = None
    session_id: str | None = None


def status_of(*, failed: object) -> Literal["completed", "failed"]:
    return "failed" if failed else "completed"


def read_json_lines(lines: Iterable[str], read: Callable[[Json], object]) -> bool:
    """Hands each line's object to `read`, and says whether all were understood.

    `read` raises `LookupError`, `TypeError` or `ValueError` for a line that it does not know.
    Such a line, or one that is no JSON, costs nothing but itself.
    """
    understood = True
    for line in filter(str.strip, lines):
        try:
            read(json.loads(line))
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
            understood = False
    return understood
