"""One call to a model, as the gateway metered it."""

from datetime import datetime
from typing import Literal

from evalyard.model.base import StoredModel

Role = Literal["agent", "judge", "user"]


class ModelCall(StoredModel):
    """Retries in place are part of the call. An unknown number is `None`."""

    role: Role
    try_number: int = 0
    """Which try of the attempt made it, from 0."""
    turn: int | None = None
    model: str | None = None
    endpoint: str
    started_at: datetime
    status: int | None = None
    """The last HTTP status, or `None` if there was no answer."""
    error: str | None = None
    retries: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    wait_s: float = 0.0
    """The time in the queue and between retries."""
    first_token_s: float | None = None
    """From sending the last request to the first token of a streamed reply."""
    duration_s: float | None = None
    """From sending the last request to the end of its reply."""
