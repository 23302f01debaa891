"""How a program in a sandbox reaches its model: through the gateway, which holds the key."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from evalyard.adapters.context import AgentContext

if TYPE_CHECKING:
    from evalyard.gateway.messages import Endpoint

PLACEHOLDER_KEY = "no-key-the-evalyard-gateway-adds-it"


class Vendor(NamedTuple):
    """The variables that a vendor's SDKs read, and its own address."""

    key_variables: Sequence[str]
    url_variables: Sequence[str]
    url: str


OPENAI = Vendor(
    ("OPENAI_API_KEY", "CODEX_API_KEY"),
    ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "https://api.openai.com/v1",
)
ANTHROPIC = Vendor(
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"),
    "https://api.anthropic.com",
)
GEMINI = Vendor(
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ("GOOGLE_GEMINI_BASE_URL",),
    "https://generativelanguage.googleapis.com",
)
VENDORS = (OPENAI, ANTHROPIC, GEMINI)


async def gateway_urls(ctx: AgentContext, endpoints: Iterable["Endpoint"]) -> list[str]:
    """Opens the attempt's gateway to its sandbox, and gives each endpoint's base URL in there."""
    from evalyard.gateway.listener import Listener

    has_network = ctx.sandbox.has_network
    listener = Listener(ctx.gateway, has_network=has_network, model=ctx.model, log=ctx.log)
    port = await ctx.sandbox.open_port(listener.serve)
    return [f"http://127.0.0.1:{port}{listener.add(endpoint)}" for endpoint in endpoints]


async def sandbox_url(ctx: AgentContext, variables: Sequence[str]) -> str | None:
    """The base URL that the image or the sandbox's `env=` sets. Its key must go nowhere else."""
    script = "printf '%s\\n' " + " ".join(f'"${name}"' for name in variables)
    printed = await ctx.sandbox.run_command("sh", ["-c", script])
    return next(iter(printed.stdout.split()), None)


def first_set(variables: Iterable[str], env: Mapping[str, str] = os.environ) -> str | None:
    return next((env[name] for name in variables if env.get(name)), None)
