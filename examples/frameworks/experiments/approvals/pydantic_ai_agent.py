from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool
from shop import refund

from evalyard import define_agent, define_experiment
from evalyard.adapters import from_pydantic_ai

helpdesk = Agent(
    tools=[Tool(refund, requires_approval=True)], output_type=[str, DeferredToolRequests]
)


@define_agent(gateway=True)
async def agent(input, ctx):
    history = ctx.session.history()
    approvals = {one.request_id: one.option_id == "approve" for one in input.responses or ()}
    result = await helpdesk.run(
        None if approvals else input.text,
        model=ctx.model,
        message_history=history.get(),
        deferred_tool_results=DeferredToolResults(approvals=approvals) if approvals else None,
    )
    history.commit(result.all_messages())
    return from_pydantic_ai(result)


experiment = define_experiment(agent=agent, model="openai:gpt-5.4-mini", evals=["refund"])
