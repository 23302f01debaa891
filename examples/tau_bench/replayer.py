"""An agent that says what the recorded one said."""

from recordings import recording, turns

from evalyard import define_agent
from evalyard.adapters import from_chat_messages


@define_agent
async def replayer(input, ctx):
    if "turns" not in ctx.session.state:
        ctx.session.state["turns"] = iter(turns(recording(ctx)))
    _, messages = next(ctx.session.state["turns"])
    return from_chat_messages(messages)
