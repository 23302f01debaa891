"""A small assistant with no model behind it: rules pick its tools, and the tools really run."""

import difflib
import re
from typing import Any

from evalyard import AgentContext, Turn, TurnInput, define_sandbox_agent

PARCELS = {1042: "in Lyon, arriving on Friday", 1077: "delivered on Monday"}
QUEUES = {"billing": "invoice charge refund", "shipping": "parcel courier", "account": "password"}


class Transcript:
    def __init__(self) -> None:
        self.events: list[dict[str, Any]] = []

    def tool(self, name: str, input: dict[str, Any], output: str, *, ok: bool = True) -> None:
        call_id = str(len(self.events))
        status = "completed" if ok else "failed"
        self.events += [
            {"type": "action.called", "call_id": call_id, "name": name, "input": input},
            {"type": "action.result", "call_id": call_id, "output": output, "status": status},
        ]


@define_sandbox_agent
async def assistant(input: TurnInput, ctx: AgentContext) -> Turn:
    log = Transcript()
    if order := re.search(r"[Oo]rder (\d+)", input.text):
        ctx.session.state["order"] = int(order[1])
    if script := re.search(r"`python3 (\S+)` fails", input.text):
        reply = await mend_misspelt_names(script[1], ctx, log)
    elif "order" in ctx.session.state:
        reply = track(ctx.session.state["order"], log)
    else:
        reply = route(input.text)
    log.events.append({"type": "message", "role": "assistant", "text": reply})
    return Turn(events=log.events, events_complete=True)


def track(order: int, log: Transcript) -> str:
    place = PARCELS.get(order)
    log.tool("track_parcel", {"order": order}, place or "no such order", ok=place is not None)
    return f"Order {order} is {place}." if place else f"I cannot find order {order}."


def route(text: str) -> str:
    for queue, words in QUEUES.items():
        if any(word in text.lower() for word in words.split()):
            return f"I have passed this to {queue}."
    return "Could you tell me more?"


async def mend_misspelt_names(script: str, ctx: AgentContext, log: Transcript) -> str:
    """Runs the script, and replaces each undefined name with the nearest one in its file."""
    for _ in range(5):
        run = await ctx.sandbox.run_command("python3", ["-B", script])
        log.tool("shell", {"command": f"python3 {script}"}, run.stderr, ok=run.exit_code == 0)
        if run.exit_code == 0:
            return f"{script} runs now."
        wrong = re.search(r"NameError: name '(\w+)'", run.stderr)
        if wrong is None:
            break
        path = re.findall(r'File "(.+?)"', run.stderr)[-1]
        source = await ctx.sandbox.read_file(path)
        nearest = difflib.get_close_matches(wrong[1], set(re.findall(r"\w+", source)) - {wrong[1]})
        if not nearest:
            break
        await ctx.sandbox.upload_file(path, re.sub(rf"\b{wrong[1]}\b", nearest[0], source).encode())
        log.tool("edit_file", {"path": path, "old": wrong[1], "new": nearest[0]}, "edited")
    return "I could not mend it."
