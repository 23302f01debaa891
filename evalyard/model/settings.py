"""Settings that are written as mappings in a definition."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveFloat

from evalyard.model.base import InputModel

MOST_ATTEMPTS = 2_000_000
"""Of one experiment in one run. Its plan is held in memory."""


def _prefect_takes(limits: dict[str, int]) -> dict[str, int]:
    for name in limits:
        # Prefect forbids some of these, and its client puts the others into a URL unescaped.
        if not re.fullmatch(r"[^/%&<>?#]{1,200}", name) or not name.strip(". "):
            raise ValueError(
                f"Prefect cannot call a limit {name!r}: use 1 to 200 characters, "
                "and none of / % & < > ? #"
            )
    return limits


Count = Annotated[int, Field(strict=True, ge=1)]
Limits = Annotated[dict[str, Count], AfterValidator(_prefect_takes)]


class JudgeSettings(InputModel):
    """An OpenAI-compatible endpoint. There is no default model."""

    model: str | None = None
    base_url: str | None = None
    api_key_env: str = "OPENAI_API_KEY"
    timeout: PositiveFloat = 180


class RateLimit(InputModel):
    """What a provider allows for one model."""

    requests_per_minute: Annotated[float, Field(strict=True, gt=0, lt=1e15)] | None = None
    tokens_per_minute: Annotated[float, Field(strict=True, gt=0, lt=1e15)] | None = None

    def per_minute(self) -> dict[str, float]:
        """The limits that are given, by unit."""
        limits = {"requests": self.requests_per_minute, "tokens": self.tokens_per_minute}
        return {unit: limit for unit, limit in limits.items() if limit is not None}


class TelemetrySettings(InputModel):
    """`host` is the name given to the agent, and `bind` the address listened on."""

    host: str | None = None
    port: int | None = Field(default=None, ge=1, le=65535)
    bind: str | None = None


class Installation(InputModel):
    """How to install an agent's program, once per image.

    `script` is bash that installs under `$PREFIX`; `$PREFIX/bin` is then on every sandbox's
    `PATH`. It has the network and no credential.
    """

    name: str
    script: str


AgentKind = Literal["remote", "sandbox"]
