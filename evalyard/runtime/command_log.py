"""Keeps the commands that an eval runs itself, apart from the agent's and from Evalyard's."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from evalyard.model.command import CommandRecord
from evalyard.runtime.secrets import mask

MOST_COMMANDS = 200
KEPT_CHARACTERS = 20_000
"""Of each stream: half from its start and half from its end."""

_active: ContextVar["CommandLog | None"] = ContextVar("command_log", default=None)


class CommandLog:
    """The last `MOST_COMMANDS` of one try."""

    def __init__(self) -> None:
        self.records: deque[CommandRecord] = deque(maxlen=MOST_COMMANDS)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """The commands that are run inside it are the eval's."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


def note_command(
    command: str,
    started_at: datetime,
    stdout: str,
    stderr: str,
    exit_code: int | None,
    timed_out: bool,
) -> None:
    """Adds a command that has just ended to the log that is listening, if one is."""
    if log := _active.get():
        record = CommandRecord(
            command=_shortened(command),
            exit_code=exit_code,
            timed_out=timed_out,
            stdout=_shortened(stdout),
            stderr=_shortened(stderr),
            started_at=started_at,
            duration_s=(datetime.now(UTC) - started_at).total_seconds(),
        )
        log.records.append(record)


def _shortened(text: str) -> str:
    if len(text) > KEPT_CHARACTERS:
        text = mask(text)  # Half a credential could not be found later.
    if len(text) <= KEPT_CHARACTERS:
        return text
    half, left_out = KEPT_CHARACTERS // 2, len(text) - KEPT_CHARACTERS
    return f"{text[:half]}\n[... {left_out:,} characters left out ...]\n{text[-half:]}"
