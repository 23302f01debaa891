from claude_agent_sdk import ClaudeAgentOptions, create_sdk_mcp_server, query, tool
from shop import track_parcel

from evalyard import define_agent, define_experiment
from evalyard.adapters import from_claude_sdk_messages


@tool("track_parcel", track_parcel.__doc__, {"order": int})
async def track(arguments):
    return {"content": [{"type": "text", "text": track_parcel(**arguments)}]}


@define_agent
async def agent(input, ctx):
    options = ClaudeAgentOptions(
        model=ctx.model,
        resume=ctx.session.id,
        tools=[],
        mcp_servers={"shop": create_sdk_mcp_server("shop", tools=[track])},
        allowed_tools=["mcp__shop__track_parcel"],
    )
    messages = [message async for message in query(prompt=input.text, options=options)]
    ctx.session.capture(messages[-1].session_id)
    return from_claude_sdk_messages(messages)


experiment = define_experiment(agent=agent, model="claude-haiku-4-5", evals=["parcel"])
