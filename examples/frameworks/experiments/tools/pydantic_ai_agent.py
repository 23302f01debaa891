from pydantic_ai import Agent
from shop import track_parcel

from evalyard import define_agent, define_experiment
from evalyard.adapters import from_pydantic_ai

helpdesk = Agent(tools=[track_parcel])


@define_agent(gateway=True)
async def agent(input, ctx):
    history = ctx.session.history()
    result = await helpdesk.run(input.text, model=ctx.model, message_history=history.get())
    history.commit(result.all_messages())
    return from_pydantic_ai(result)


experiment = define_experiment(agent=agent, model="openai:gpt-5.4-mini", evals=["parcel"])
