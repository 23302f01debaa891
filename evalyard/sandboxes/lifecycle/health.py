"""Whether a sandbox lasted its attempt. An agent or a test may have swallowed the error."""

import asyncio

from evalyard.sandboxes.sandbox import Sandbox
from evalyard.sandboxes.tools import ToolError, run_tool

_PATIENCE = 20
_PAUSES = (0.1, 0.4, 1.5)


async def why_lost(sandbox: Sandbox) -> str | None:
    """How the machine failed, if it did. One that its user stopped or merely broke is not lost."""
    if sandbox.stopped:
        return None
    error = sandbox.commands.machine_error or await _probe(sandbox)
    return f"The sandbox was lost during the attempt. {error}" if error else None


async def _probe(sandbox: Sandbox) -> Exception | None:
    # A machine that is going down kills commands for a moment before it is known to be gone.
    for pause in _PAUSES:
        try:
            async with asyncio.timeout(_PATIENCE):
                await run_tool(sandbox.machine, ":")
            return None
        except ToolError:
            await asyncio.sleep(pause)
        except TimeoutError:  # The agent may have left it that busy.
            return None
        except Exception as error:  # A user's backend may raise something other than SandboxError.
            return error
    return None
