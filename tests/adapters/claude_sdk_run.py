"""Drives the real Claude Agent SDK and its program, and prints each turn as a line of JSON.

test_claude_sdk starts it in examples/frameworks, with loopback as the only network.
"""

import asyncio
import fcntl
import os
import runpy
import socket
import struct

from claude_agent_sdk import ClaudeAgentOptions, query

from evalyard import AgentContext, TurnInput
from evalyard.adapters import from_claude_sdk_messages
from evalyard.testing import ModelReply, ScriptedModel, ToolUse
from tests.adapters.shop import BILL, helpdesk

SET_INTERFACE_FLAGS, UP = 0x8914, 0x1


def script(request):
    if "Agent" not in request.tools and "Read" not in request.tools:
        return helpdesk(request)
    if not any("Delegate" in text for _, text in request.messages):
        return "The subagent's report."
    task = {"description": "Look", "prompt": "Look around.", "run_in_background": False}
    write = {"file_path": os.path.expanduser("~/a.txt"), "content": "a"}
    steps = [ToolUse("Agent", task, "agent"), ToolUse("Write", write, "write"), ModelReply("Done.")]
    return steps[len(request.tool_results)]


async def main():
    example = runpy.run_path("experiments/claude_agent.py")["experiment"]
    ctx = AgentContext(eval_id="parcel", model=example.model)
    for text in ("Order 1042 has not arrived.", "When, again?"):
        print((await example.agent.send(TurnInput(text=text), ctx)).model_dump_json())
    options = ClaudeAgentOptions(model=example.model, permission_mode="default")
    messages = [message async for message in query(prompt="Delegate.", options=options)]
    print(from_claude_sdk_messages(messages).model_dump_json())


if __name__ == "__main__":
    fcntl.ioctl(socket.socket(), SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", UP))
    with ScriptedModel(script, usage=BILL) as model:
        os.environ["ANTHROPIC_BASE_URL"] = model.url
        asyncio.run(main())
