from langchain.agents import create_agent
from shop import track_parcel

from evalyard import define_agent, define_experiment
from evalyard.adapters import from_langchain_messages


@define_agent(gateway=True)
async def agent(input, ctx):
    history = ctx.session.history()
    graph = create_agent(ctx.model, tools=[track_parcel])
    state = await graph.ainvoke({"messages": [*history.get(), ("user", input.text)]})
    turn = from_langchain_messages(state, since=history.get())
    history.commit(state["messages"])
    return turn


experiment = define_experiment(agent=agent, model="openai:gpt-5.4-mini", evals=["parcel"])
