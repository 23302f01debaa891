from agents import Agent, RunConfig, Runner, function_tool
from shop import refund

from evalyard import define_agent, define_experiment
from evalyard.adapters import from_openai_agents

helpdesk = Agent(name="helpdesk", tools=[function_tool(refund, needs_approval=True)])


@define_agent(gateway=True)
async def agent(input, ctx):
    paused = ctx.session.take() if input.responses else None
    start = answered(paused, input.responses) if paused else input.text
    config = RunConfig(model=ctx.model, tracing_disabled=True)
    result = await Runner.run(helpdesk, start, run_config=config)
    ctx.session.hold(result)
    return from_openai_agents(result, since=paused)


def answered(paused, responses):
    state = paused.to_state()
    approved = {one.request_id for one in responses if one.option_id == "approve"}
    for item in paused.interruptions:
        (state.approve if item.call_id in approved else state.reject)(item)
    return state


experiment = define_experiment(agent=agent, model="gpt-5.4-mini", evals=["refund"])
