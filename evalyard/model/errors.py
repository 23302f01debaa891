"""Evalyard's exceptions. Each message says what happened, where, and the mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(Exception):
    """A usage, configuration or discovery error: no traceback, exit code 2."""


class AuthoringError(Exception):
    """An eval misuses `t`. The attempt is `errored` and never retried."""


class StoreError(Exception):
    """Results could not be written or read: no traceback, exit code 1."""


class SandboxError(Exception):
    """The sandbox itself failed, as opposed to a command in it."""


class AgentError(Exception):
    """Trouble that is not the agent's performance: credentials, a rate limit, a broken stream.

    Args:
        message: What went wrong.
        retryable: Whether the attempt should be retried from its start.
        retry_after: Seconds to wait before that.
    """

    def __init__(
        self, message: str, *, retryable: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append that offers the nearest known name, or nothing."""
    nearest = get_close_matches(name, list(known), n=1, cutoff=cutoff)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
