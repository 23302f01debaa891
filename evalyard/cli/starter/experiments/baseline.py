import re

from evalyard import AgentContext, Turn, TurnInput, define_experiment, define_sandbox_agent


# Put your own agent here. One that needs no files, such as an HTTP service, takes @define_agent.
@define_sandbox_agent
async def assistant(input: TurnInput, ctx: AgentContext) -> Turn:
    """Saves a note when it is asked to, and otherwise says hello."""
    events: list[dict[str, object]] = []
    reply = "Hello! How can I help?"
    if note := re.fullmatch(r'Save "(.+)" to (\S+)', input.text):
        text, path = note.groups()
        await ctx.sandbox.write_files({path: f"{text}\n"})
        events += [
            {
                "type": "action.called",
                "call_id": "1",
                "name": "write_file",
                "input": {"path": path},
            },
            {"type": "action.result", "call_id": "1", "status": "completed"},
        ]
        reply = f"Saved it to {path}."
    events.append({"type": "message", "role": "assistant", "text": reply})
    return Turn.model_validate({"events": events, "events_complete": True})


experiment = define_experiment(agent=assistant)
