"""OpenAI's Codex."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from evalyard.adapters.agent import Agent
from evalyard.adapters.coding.builtin import Program
from evalyard.adapters.coding.codex_parser import parse_codex
from evalyard.adapters.coding.installing import install_program
from evalyard.adapters.coding.model_access import OPENAI
from evalyard.adapters.coding.program import run_program
from evalyard.adapters.coding.settings import (
    McpServer,
    McpServers,
    ProgramSettings,
)
from evalyard.adapters.coding.transcript import ProgramOutput, Reading
from evalyard.adapters.context import AgentContext
from evalyard.adapters.tracing.options import Tracing
from evalyard.adapters.tracing.spans import kinds_by_name
from evalyard.model.evidence import Span, SpanKind
from evalyard.model.turn import Turn

VERSION = "0.177.4"
_INSTALL = """
install() {
  unpack_npm @openai/codex "$VERSION-$(npm_platform)" "$PREFIX/lib/codex"
  ln -sf "$(find "$PREFIX/lib/codex/vendor" -type f -name codex)" "$PREFIX/bin/"
}
"""
_KEY_VARIABLE = "CODEX_API_KEY"
_FEATURES_OFF = (
    # These fetch from hosts that the user did not choose.
    "apps",
    "plugins",
    "daemon_auto_start",
    # This writes the environment, key included, to a file.
    "shell_snapshot",
    # With this, a wrong URL would use up the attempt's time.
    "unbounded_connection_retries",
)
# A subagent's rollout names the thread that started it all. No JSON holds a raw \036.
_PRINT_ROLLOUTS = r"""
for file in "$1"/.codex/sessions/*/*/*/rollout-*.jsonl; do
  if head -n 1 "$file" | grep -qF -- "$2"; then printf '\036%s\n' "$file"; cat "$file"; fi
done
"""
_THREAD_ID_LENGTH = 36


def codex_agent(
    *,
    version: str | None = None,
    api_key_env: str = "OPENAI_API_KEY",
    base_url: str | None = None,
    mcp_servers: McpServers | None = None,
    skills: Sequence[str | Path] = (),
    args: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    gateway: bool = True,
) -> Agent:
    """Codex, without approvals or a sandbox of its own: Evalyard's is what contains it.

    Args:
        version: An exact version, which makes the agent's passes reusable.
        api_key_env: The name of this host's variable that holds the key.
        base_url: The model's endpoint, as seen from this host.
        mcp_servers: By name, each with a `command` or a `url`.
        skills: Folders that hold a `SKILL.md`, from the project root.
        args: More arguments for `codex exec`.
        env: More variables for it.
        gateway: `False` puts the key in the sandbox, from where `base_url` is then reached.
    """
    return CODEX.agent("codex_agent", locals())


def _files(settings: ProgramSettings, ctx: AgentContext) -> dict[str, str]:
    telemetry: dict[str, Any] = {"exporter": "none", "metrics_exporter": "none"}
    if ctx.telemetry:
        exporter = {"endpoint": ctx.telemetry.endpoint, "protocol": "binary"}
        telemetry["trace_exporter"] = {"otlp-http": exporter}
    # The built-in provider would try WebSockets seven times, and its retries cannot be set.
    provider = {
        "name": "evalyard",
        "base_url": settings.base_url or OPENAI.url,
        "env_key": _KEY_VARIABLE,
        "wire_api": "responses",
        "request_max_retries": 1,
        "stream_max_retries": 2,
    }
    config = {
        # Otherwise the workspace's own .codex/config.toml and subagents are ignored.
        "projects": {ctx.sandbox.workdir: {"trust_level": "trusted"}},
        "web_search": None if ctx.sandbox.has_network else "disabled",
        "model_provider": "evalyard",
        "model_providers": {"evalyard": provider},
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "otel": telemetry,
        "features": dict.fromkeys(_FEATURES_OFF, False),
        "mcp_servers": {name: _server(it) for name, it in settings.mcp_servers.items()},
    }
    given = {name: value for name, value in config.items() if value is not None}
    return {".codex/config.toml": tomli_w.dumps(given)}


def _server(server: McpServer) -> dict[str, Any]:
    """Unless it is required, Codex goes on without a server that does not start."""
    given = {key.replace("headers", "http_headers"): it for key, it in server.given.items()}
    return given | {"required": True}


async def _run(settings: ProgramSettings, prompt: str, ctx: AgentContext) -> Turn:
    async def parse(output: ProgramOutput) -> Reading:
        streamed = parse_codex(output.stdout, {})
        ctx.keep(streamed.turn)  # In case the sandbox is gone.
        if streamed.session_id is None:
            return streamed
        return parse_codex(output.stdout, await _new_rollout_lines(ctx, streamed.session_id))

    argv = ["codex", "exec", "--json", "--skip-git-repo-check"]
    argv += ["--dangerously-bypass-approvals-and-sandbox"]
    # As arguments, they outrank the workspace's configuration.
    if ctx.model:
        argv += [f"--model={ctx.model}"]
    if ctx.reasoning_effort:
        argv += [f"--config=model_reasoning_effort={json.dumps(ctx.reasoning_effort)}"]
    argv += settings.args
    argv += ["resume", ctx.session.id, "-"] if ctx.session.id else ["-"]
    env = settings.env | {_KEY_VARIABLE: settings.key}
    return await run_program(ctx, argv, prompt=prompt, env=env, parse=parse)


async def _new_rollout_lines(ctx: AgentContext, thread: str) -> dict[str, list[str]]:
    """What this session's threads have added to their rollout files, by thread id."""
    printed = bytearray()
    arguments = ["-c", _PRINT_ROLLOUTS, "sh", ctx.sandbox.home, thread]
    await ctx.sandbox.run_command("sh", arguments, on_output=printed.extend)
    seen: dict[str, int] = ctx.session.state.setdefault("codex_lines_seen", {})
    new = {}
    for rollout in printed.decode(errors="replace").split("\036")[1:]:
        path, *lines = rollout.rstrip("\n").split("\n")
        id = path.removesuffix(".jsonl")[-_THREAD_ID_LENGTH:]
        new[id], seen[id] = lines[seen.get(id, 0) :], len(lines)
    return new


def _map_spans(spans: list[Span]) -> list[Span]:
    """A tool's span has the tool's own name."""
    tools = {it.name for it in spans if it.attributes.get("codex.tool.phase") == "dispatch"}
    kinds: dict[str, SpanKind] = dict.fromkeys(tools, "tool")
    kinds |= {"session_task.turn": "turn", "codex.sampling": "model"}
    return kinds_by_name(kinds)(spans)


CODEX = Program(
    name="codex",
    installation=partial(install_program, "codex", default=VERSION, steps=_INSTALL),
    key_variable=_KEY_VARIABLE,
    url_variable="OPENAI_BASE_URL",
    default_url=lambda settings, model: OPENAI.url,
    files=_files,
    skills_folder=".agents/skills",
    run=_run,
    tracing=Tracing(env=lambda endpoint: {}),
    span_mapper=_map_spans,
)
