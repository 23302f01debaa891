"""Which of a model endpoint's refusals are worth another try."""

import math
import time
from email.utils import mktime_tz, parsedate_tz

from evalyard.model.errors import AgentError


def error_for_status(
    message: str, status: int | None, retry_after: float | None = None
) -> AgentError:
    """A timeout, a rate limit or a server's fault may pass. A refused key or request will not."""
    retryable = status is not None and (status in (408, 429) or status >= 500)
    return AgentError(message, retryable=retryable, retry_after=retry_after)


def retry_after_seconds(header: str | None) -> float | None:
    """The wait that a `Retry-After` header asks for, in seconds or as a date."""
    if header is None:
        return None
    try:
        seconds = float(header)
    except ValueError:
        date = parsedate_tz(header)
        if date is None:
            return None
        seconds = mktime_tz(date) - time.time()
    return max(seconds, 0) if math.isfinite(seconds) else None
