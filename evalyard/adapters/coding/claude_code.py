"""Anthropic's Claude Code."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from evalyard.adapters.agent import Agent
from evalyard.adapters.coding.builtin import Program
from evalyard.adapters.coding.claude_code_parser import parse_claude_code
from evalyard.adapters.coding.installing import install_program
from evalyard.adapters.coding.program import run_program
from evalyard.adapters.coding.settings import McpServers, ProgramSettings, url_or_variable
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
_ENV = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
    # Its own ten retries would keep a refused key waiting for minutes.
    "CLAUDE_CODE_MAX_RETRIES": "3",
    # Without this it refuses to skip permissions as root.
    "IS_SANDBOX": "1",
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
}


def claude_code_agent(
    *,
    version: str | None = None,
    api_key_env: str = "ANTHROPIC_API_KEY",
    base_url: str | None = None,
    max_turns: int | None = None,
    mcp_servers: McpServers | None = None,
    skills: Sequence[str | Path] = (),
) -> Agent:
    """Claude Code, with every permission: the sandbox is what contains it."""
    return CLAUDE_CODE.agent(
        "claude_code_agent",
        version=version,
        api_key_env=api_key_env,
        base_url=url_or_variable(base_url, "ANTHROPIC_BASE_URL"),
        max_turns=max_turns,
        mcp_servers=mcp_servers,
        skills=skills,
    )


def _files(settings: ProgramSettings, ctx: AgentContext) -> dict[str, str]:
    servers = {
        name: {"type": "http" if server.url else "stdio", **server.given}
        for name, server in settings.mcp_servers.items()
    }
    return {_MCP_FILE: json.dumps({"mcpServers": servers})}


async def _run(settings: ProgramSettings, prompt: str, ctx: AgentContext) -> Turn:
    options = {
        "output-format": "stream-json",
        # The workspace's CLAUDE.md and skills count, but its hooks and settings do not.
        "setting-sources": "user",
        "add-dir": ctx.sandbox.workdir,
        "mcp-config": f"{ctx.sandbox.home}/{_MCP_FILE}",
        "model": ctx.model,
        "effort": ctx.reasoning_effort,
        "max-turns": settings.max_turns,
        "resume": ctx.session.id,
    }
    argv = ["claude", "-p", "--verbose", "--dangerously-skip-permissions", "--strict-mcp-config"]
    argv += [f"--{name}={value}" for name, value in options.items() if value]
    env = _ENV | {"ANTHROPIC_API_KEY": settings.key}
    if settings.base_url:
        env["ANTHROPIC_BASE_URL"] = settings.base_url
    if prompt.startswith("/"):  # It would be run as a command, and never reach the model.
        prompt = f" {prompt}"
    return await run_program(
        ctx, argv, prompt=prompt, env=env, parse=lambda output: parse_claude_code(output.stdout)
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
