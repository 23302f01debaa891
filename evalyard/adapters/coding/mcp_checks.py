"""Finds out whether an MCP server starts, for an agent's program that would not say."""

import asyncio
import json
import re
from contextlib import suppress
from urllib.parse import urlsplit

from evalyard.adapters.coding.program import ending
from evalyard.adapters.coding.settings import McpServer
from evalyard.model.errors import AgentError
from evalyard.sandboxes.sandbox import Sandbox

_SECONDS = 120
_INITIALIZE = json.dumps(
    {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "initialize",
        "params": {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "evalyard", "version": "1"},
        },
    }
)
# It prints the status line. Without curl, it can only see whether the port is open.
_ASK_SERVICE = """host=$1 port=$2; shift 2
if command -v curl >/dev/null; then
  headers=$(cat)
  head -n 1 < <(curl -sSiN --suppress-connect-headers --max-time 30 -H @- "$@" <<<"$headers")
elif [ -n "$HTTPS_PROXY" ] || : <>"/dev/tcp/$host/$port"; then echo HTTP 200
fi"""


async def require_started(sandbox: Sandbox, name: str, server: McpServer) -> None:
    """Raises `AgentError` unless the server answers, since a trial without it would be unfair."""
    ask = _ask_service if server.url else _ask_program
    try:
        async with asyncio.timeout(_SECONDS):
            problem = await ask(sandbox, server)
    except TimeoutError:
        problem = f"It gave no answer in {_SECONDS} s."
    if problem:
        raise AgentError(
            f"The MCP server {name} did not start. Check its entry in mcp_servers=, "
            f"as seen from inside the sandbox. {problem}"
        )


async def _ask_program(sandbox: Sandbox, server: McpServer) -> str | None:
    async with sandbox.spawn([str(server.command), *server.args], env=server.env) as process:
        errors = asyncio.create_task(process.stderr.read())
        try:
            process.stdin.write(f"{_INITIALIZE}\n".encode())
            async for line in process.stdout:
                with suppress(ValueError, AttributeError):  # It may print a banner.
                    if json.loads(line).get("id") == 1:
                        return None
            return ending((await errors).decode(errors="replace"))
        finally:
            errors.cancel()


async def _ask_service(sandbox: Sandbox, server: McpServer) -> str | None:
    url = urlsplit(str(server.url))
    port = url.port or (443 if url.scheme == "https" else 80)
    request = [] if server.type == "sse" else ["--data", _INITIALIZE]
    headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
    asked = await sandbox.run_command(
        "bash",
        ["-c", _ASK_SERVICE, "bash", str(url.hostname), str(port), *request, url.geturl()],
        stdin="".join(f"{name}: {value}\n" for name, value in (headers | server.headers).items()),
    )
    if re.match(r"HTTP\S* [23]", asked.stdout):
        return None
    return ending(asked.stdout + asked.stderr)
