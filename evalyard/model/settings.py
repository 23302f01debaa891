"""Settings that are written as mappings in a definition."""

from typing import Literal

from pydantic import Field, PositiveFloat

from evalyard.model.base import Given


class JudgeSettings(Given):
    """An OpenAI-compatible endpoint. There is no default model."""

    model: str | None = None
    base_url: str | None = None
    api_key_env: str = "OPENAI_API_KEY"
    timeout: PositiveFloat = 180


class TelemetrySettings(Given):
    """`host` is the name given to the agent, and `bind` the address listened on."""

    host: str | None = None
    port: int | None = Field(default=None, ge=1, le=65535)
    bind: str | None = None


class Installation(Given):
    """How to install an agent's program, once per image.

    `script` is bash that installs under `$PREFIX`; `$PREFIX/bin` is then on every sandbox's
    `PATH`. It has the network and no credential.
    """

    name: str
    script: str


AgentKind = Literal["remote", "sandbox"]
