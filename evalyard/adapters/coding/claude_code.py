"""Anthropic's Claude Code."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from evalyard.adapters.agent import Agent
from evalyard.adapters.coding.builtin import Program
from evalyard.adapters.coding.claude_code_parser import parse_claude_code
from evalyard.adapters.coding.installing import install_program
from evalyard.adapters.coding.model_access import ANTHROPIC
from evalyard.adapters.coding.program import run_program
from evalyard.adapters.coding.settings import McpServers, ProgramSettings
from evalyard.adapters.context import AgentContext
from evalyard.adapters.tracing.options import Tracing
from evalyard.adapters.tracing.spans import kinds_by_name
from evalyard.model.turn import Turn

VERSION = "2.1.358"
_INSTALL = """
install() {
  package=@anthropic-ai/claude-code-$(npm_platform)
  [ ! -e /etc/alpine-release ] || package=$package-musl
  unpack_npm "$package" "$VERSION" "$PREFIX/lib/claude"
  ln -sf "$PREFIX/lib/claude/claude" "$PREFIX/bin/"
}
"""
_MCP_FILE = ".evalyard/mcp.json"
_SETTINGS_FILE = ".evalyard/settings.json"
_ENV = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
    # Its own ten retries would keep a refused key waiting for minutes.
    "CLAUDE_CODE_MAX_RETRIES": "3",
    # Without this it refuses to skip permissions as root.
    "IS_SANDBOX": "1",
}


def claude_code_agent(
    *,
    version: str | None = None,
    api_key_env: str = "ANTHROPIC_API_KEY",
    base_url: str | None = None,
    max_turns: int | None = None,
    mcp_servers: McpServers | None = None,
    skills: Sequence[str | Path] = (),
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    gateway: bool = True,
) -> Agent:
    """Claude Code, with every permission: the sandbox is what contains it.

    Args:
        version: An exact version, which makes the agent's passes reusable.
        api_key_env: The name of this host's variable that holds the key.
        base_url: The model's endpoint, as seen from this host.
        max_turns: The most model calls for each send.
        mcp_servers: By name, each with a `command` or a `url`.
        skills: Folders that hold a `SKILL.md`, from the project root.
        args: More arguments for `claude -p`.
        env: More variables for it.
        gateway: `False` puts the key in the sandbox, from where `base_url` is then reached.
    """
    return CLAUDE_CODE.agent("claude_code_agent", locals())


def _files(settings: ProgramSettings, ctx: AgentContext) -> dict[str, str]:
    servers = {
        name: {"type": server.transport, **server.given}
        for name, server in settings.mcp_servers.items()
    }
    # These outrank the workspace's settings, which could send the calls somewhere else.
    own: dict[str, object] = {"env": _address(settings)}
    if not ctx.sandbox.has_network:
        own["permissions"] = {"deny": ["WebSearch"]}
    return {_MCP_FILE: json.dumps({"mcpServers": servers}), _SETTINGS_FILE: json.dumps(own)}


def _address(settings: ProgramSettings) -> dict[str, str]:
    return {"ANTHROPIC_BASE_URL": settings.base_url or ANTHROPIC.url}


async def _run(settings: ProgramSettings, prompt: str, ctx: AgentContext) -> Turn:
    options = {
        "output-format": "stream-json",
        "settings": f"{ctx.sandbox.home}/{_SETTINGS_FILE}",
        "mcp-config": f"{ctx.sandbox.home}/{_MCP_FILE}",
        "model": ctx.model,
        "effort": ctx.reasoning_effort,
        "max-turns": settings.max_turns,
        "resume": ctx.session.id,
    }
    argv = ["claude", "-p", "--verbose", "--dangerously-skip-permissions"]
    argv += [f"--{name}={value}" for name, value in options.items() if value]
    env = _ENV | settings.env | _address(settings) | {"ANTHROPIC_API_KEY": settings.key}
    if prompt.startswith("/"):  # It would be run as a command, and never reach the model.
        prompt = f" {prompt}"
    return await run_program(
        ctx,
        [*argv, *settings.args],
        prompt=prompt,
        env=env,
        parse=lambda output: parse_claude_code(output.stdout, required=settings.mcp_servers),
    )


def _exporter(endpoint: str) -> dict[str, str]:
    return {
        "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
        "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/json",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint,
    }


CLAUDE_CODE = Program(
    name="claude-code",
    installation=partial(install_program, "claude", default=VERSION, steps=_INSTALL),
    key_variable="ANTHROPIC_API_KEY",
    url_variable="ANTHROPIC_BASE_URL",
    default_url=lambda settings, model: ANTHROPIC.url,
    files=_files,
    skills_folder=".claude/skills",
    run=_run,
    tracing=Tracing(protocol="http/json", env=_exporter),
    span_mapper=kinds_by_name(
        {
            "claude_code.interaction": "turn",
            "claude_code.llm_request": "model",
            "claude_code.tool": "tool",
        }
    ),
)
