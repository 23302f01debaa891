from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from shop import refund

from evalyard import define_agent, define_experiment
from evalyard.adapters import from_langchain_messages

review = HumanInTheLoopMiddleware(interrupt_on={"refund": True})


@define_agent(gateway=True)
async def agent(input, ctx):
    saver = ctx.session.state.setdefault("saver", InMemorySaver())
    graph = create_agent(ctx.model, tools=[refund], middleware=[review], checkpointer=saver)
    start = {"messages": [("user", input.text)]}
    if input.responses:
        start = Command(resume={"decisions": [{"type": one.option_id} for one in input.responses]})
    state = await graph.ainvoke(start, {"configurable": {"thread_id": "1"}})
    turn = from_langchain_messages(state, since=ctx.session.take(), responses=input.responses)
    ctx.session.hold(state)
    return turn


experiment = define_experiment(agent=agent, model="openai:gpt-5.4-mini", evals=["refund"])
