import re

from evalyard import AgentContext, Turn, TurnInput, define_experiment, define_sandbox_agent
from evalyard.adapters import ActionCalled, ActionResult, Message
from evalyard.sandboxes import local_sandbox


# Put your own agent here. One that needs no files, such as an HTTP service, takes @define_agent.
# If it calls a model through an SDK, add gateway=True to have its calls paced and metered.
@define_sandbox_agent
async def assistant(input: TurnInput, ctx: AgentContext) -> Turn:
    """Saves a note when it is asked to, and otherwise says hello."""
    note = re.fullmatch(r'Save "(.+)" to (\S+)', input.text)
    if not note:
        hello = Message(role="assistant", text="Hello! How can I help?")
        return Turn(events=(hello,), events_complete=True)
    text, path = note.groups()
    await ctx.sandbox.write_files({path: f"{text}\n"})
    events = (
        ActionCalled(call_id="1", name="write_file", input={"path": path}),
        ActionResult(call_id="1", status="completed"),
        Message(role="assistant", text=f"Saved it to {path}."),
    )
    return Turn(events=events, events_complete=True)


# A plain temporary folder runs anywhere. Remove `sandbox=` once a model drives the agent.
experiment = define_experiment(agent=assistant, sandbox=local_sandbox(isolated=False))
