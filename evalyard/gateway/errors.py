"""What an HTTP refusal means: transient, the account's fault, or the agent's own."""

import math
import re
import time
from email.utils import mktime_tz, parsedate_tz

from evalyard.model.errors import AgentError

# A timeout, a rate limit, or a server's fault. 52x are Cloudflare's, and 529 Anthropic's.
_TRANSIENT_STATUSES = {408, 425, 429, 500, 502, 503, 504, *range(520, 531)}
_ACCOUNT_STATUSES = {401, 402, 403, 407}
# These come with the status 400 or 429.
_NO_CREDIT = re.compile("insufficient_quota|credit balance is too low")
# Providers and model servers share no code for this, and some give it the status 500.
_CONTEXT_EXCEEDED = re.compile(
    r"context[_ ]?(length|window|size)[_ ]?(is |was |has been )?exceeded"
    r"|maximum (context|prompt) length|exceed_context_size|request_too_large"
    r"|exceed(s|ed)? (the |this )?(model's )?(available )?context (window|size|length|limit)"
    r"|(prompt|input) is too long|input token count.{0,30} exceeds"
    r"|ran out of room in the model's context",
    re.IGNORECASE,
)


def error_for_status(
    message: str, status: int | None, retry_after: float | None = None
) -> AgentError:
    """Retryable only if the refusal is known to be transient. `message` holds the reply's body."""
    is_final = is_account_trouble(message, status) or is_context_exceeded(message)
    retryable = status in _TRANSIENT_STATUSES and not is_final
    return AgentError(message, retryable=retryable, retry_after=retry_after)


def is_account_trouble(message: str, status: int | None) -> bool:
    """Whether the key, the credit or the rights are at fault, which no waiting will mend."""
    return status in _ACCOUNT_STATUSES or is_out_of_credit(message) or "API_KEY_INVALID" in message


def is_out_of_credit(message: str) -> bool:
    """Whether the account has no money left, so that every further call would be refused too."""
    return bool(_NO_CREDIT.search(message))


def is_context_exceeded(message: str) -> bool:
    """Whether the request was too long for the model. That is the doing of whoever wrote it."""
    return bool(_CONTEXT_EXCEEDED.search(message))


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
