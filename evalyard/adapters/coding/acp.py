"""Any program that speaks the Agent Client Protocol."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Literal

from pydantic import Field

from evalyard.adapters.agent import Agent
from evalyard.adapters.coding.command import CommandSettings
from evalyard.adapters.coding.settings import McpServer, McpServers
from evalyard.adapters.context import AgentContext
from evalyard.adapters.tracing.options import Tracing
from evalyard.model.checking import build
from evalyard.model.turn import Turn, TurnInput


class AcpSettings(CommandSettings):
    permissions: Literal["ask", "allow"] = "ask"
    mcp_servers: dict[str, McpServer] = Field(default_factory=dict)


def acp_agent(
    argv: Sequence[str],
    *,
    permissions: Literal["ask", "allow"] = "ask",
    mcp_servers: McpServers | None = None,
    name: str | None = None,
    revision: str | None = None,
    env: Mapping[str, str] | None = None,
    api_key_env: str | Sequence[str] = (),
    install: str | None = None,
    files: Mapping[str, str] | None = None,
    tracing: Tracing | None = None,
    gateway: bool = True,
) -> Agent:
    """An agent for a program that speaks the Agent Client Protocol. It runs once for each session.

    Args:
        argv: The program and its arguments.
        permissions: With `"ask"`, a request for permission makes the turn `waiting`. `"allow"`
            grants each one.
        mcp_servers: MCP servers by name, as for `claude_code_agent`.
        name: The agent's name in the results.
        revision: The program's version. Passes are reused only when it is stated.
        env: Variables for the program.
        api_key_env: The names of this host's variables that hold its keys.
        install: Bash that installs the program under `$PREFIX`, once for each image.
        files: The text for each path, written below the sandbox's `HOME`.
        tracing: Has its OpenTelemetry traces collected.
        gateway: Keeps the keys of OpenAI, Anthropic and Gemini on this host, and points the usual
            base-URL variables at the gateway. False passes everything on as it is.
    """
    fields = {name: value for name, value in locals().items() if value is not None}
    settings = build(AcpSettings, "acp_agent", fields)
    running: defaultdict[object, AsyncExitStack] = defaultdict(AsyncExitStack)

    async def run(input: TurnInput, ctx: AgentContext, variables: dict[str, str]) -> Turn:
        from evalyard.adapters.coding.acp_session import open_session

        if "acp" not in ctx.session.state:
            opening = open_session(settings, ctx, variables)
            ctx.session.state["acp"] = await running[ctx.sandbox].enter_async_context(opening)
        turn: Turn = await ctx.session.state["acp"].send(input, ctx)
        return turn

    async def teardown(ctx: AgentContext) -> None:
        if programs := running.pop(ctx.sandbox, None):
            await programs.aclose()

    return settings.agent("acp_agent", run, teardown)
