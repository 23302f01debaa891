from agents import Agent, RunConfig, Runner, function_tool
from shop import track_parcel

from evalyard import define_agent, define_experiment
from evalyard.adapters import from_openai_agents

helpdesk = Agent(name="helpdesk", tools=[function_tool(track_parcel)])


@define_agent(gateway=True)
async def agent(input, ctx):
    history = ctx.session.history()
    asked = [*history.get(), {"role": "user", "content": input.text}]
    config = RunConfig(model=ctx.model, tracing_disabled=True)
    result = await Runner.run(helpdesk, asked, run_config=config)
    history.commit(result.to_input_list())
    return from_openai_agents(result)


experiment = define_experiment(agent=agent, model="gpt-5.4-mini", evals=["parcel"])
