"""A command that the eval itself ran in the sandbox."""

from datetime import datetime

from evalyard.model.base import StoredModel


class CommandRecord(StoredModel):
    """`exit_code` is `None` if it was cut short. Long output has its middle left out, marked."""

    command: str
    exit_code: int | None = None
    timed_out: bool = False
    stdout: str = ""
    stderr: str = ""
    started_at: datetime
    duration_s: float
