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
    """What a program printed, for the `parse` of `run_program`.

    Args:
        stdout: Its standard output.
        stderr: Its standard error.
        exit_code: `None` when it was cut short.
    """

    stdout: str
    stderr: str = ""
    exit_code: int | None = None


@dataclass(frozen=True)
class Reading:
    """What the `parse` of `run_program` made of a program's output.

    Args:
        turn: The turn, as far as it got.
        finished: Whether the program marked its end.
        error: Trouble that is not the agent's performance.
        session_id: What to resume the session with.
    """

    turn: Turn
    finished: bool = True
    error: AgentError | None = None
    session_id: str | None = None


def status_of(*, failed: object) -> Literal["completed", "failed"]:
    return "failed" if failed else "completed"


def read_json_lines(lines: Iterable[str], read: Callable[[Json], object]) -> bool:
    """Reads JSON Lines, and returns whether all were understood. A bad line is passed over.

    Args:
        lines: The program's output, line by line.
        read: Is given each line's object. It raises `LookupError`, `TypeError` or `ValueError` for
            one that it does not know.
    """
    understood = True
    for line in filter(str.strip, lines):
        try:
            read(json.loads(line))
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
            understood = False
    return understood
