"""The frameworks' converters, on each real library. Approvals end to end are in test_examples."""

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import messages_to_dict
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from evalyard import Usage
from evalyard.adapters import (
    InputResponse,
    from_ai_sdk,
    from_langchain_messages,
    from_openai_agents,
    from_pydantic_ai,
)
from evalyard.testing import ModelReply, ToolUse
from tests.adapters.shop import BILL, TRACK_TWO, ai_sdk_steps, assert_billed, gist

TRACKED = [
    "Checking.",
    *[("c1", "track_parcel", {"order": 7}), ("c2", "track_parcel", {"order": 0})],
    *[("c1", "completed"), ("c2", "failed")],
]
REFUND_TWO = ModelReply(
    calls=[ToolUse("refund", {"order": 1}, "r1"), ToolUse("refund", {"order": 2}, "r2")]
)
PAUSED = [
    *[("r1", "refund", {"order": 1}), ("r2", "refund", {"order": 2})],
    *[("asks", "refund", {"order": 1}), ("asks", "refund", {"order": 2})],
]
RESUMED = {("r1", "completed"), ("r2", "rejected"), "Done."}
THREAD = {"configurable": {"thread_id": "1"}}
HELLO = {"messages": [("user", "Hi")]}


class Ticket(BaseModel):
    queue: str


def refund(order: int) -> str:
    """Refunds an order."""
    return "refunded"


def tracker(error):
    def track_parcel(order: int) -> dict:
        """Finds a parcel."""
        if not order:
            raise error("no such order")
        return {"days": 2}

    return track_parcel


def request_ids(turn):
    assert turn.status == "waiting"
    return [event.request.id for event in turn.events if event.type == "input.requested"]


async def test_pydantic_ai_pauses_and_resumes(serve):
    serve([TRACK_TWO, REFUND_TWO, "Done."])
    tools = [tracker(pydantic_ai.ModelRetry), pydantic_ai.Tool(refund, requires_approval=True)]
    agent = pydantic_ai.Agent(
        "openai:gpt-5.4-mini", tools=tools, output_type=[str, pydantic_ai.DeferredToolRequests]
    )
    paused = await agent.run("Hi")
    turn = from_pydantic_ai(paused)
    assert (gist(turn), turn.data) == (TRACKED + PAUSED, None)
    assert_billed(turn, 2)

    approvals = dict(zip(request_ids(turn), [True, False], strict=True))
    answers = pydantic_ai.DeferredToolResults(approvals=approvals)
    resumed = await agent.run(message_history=paused.all_messages(), deferred_tool_results=answers)
    turn = from_pydantic_ai(resumed)
    assert (set(gist(turn)), turn.status) == (RESUMED, "completed")
    assert_billed(turn, 1)
    adapter = pydantic_ai.ModelMessagesTypeAdapter
    assert from_pydantic_ai(adapter.dump_python(resumed.new_messages(), mode="json")) == turn


async def test_pydantic_ais_output_tool_is_data_and_not_an_action(serve):
    serve([ToolUse("final_result", {"queue": "billing"})])
    agent = pydantic_ai.Agent("openai:gpt-5.4-mini", output_type=pydantic_ai.ToolOutput(Ticket))
    turn = from_pydantic_ai(await agent.run("Hi"))
    assert (turn.data, turn.events) == ({"queue": "billing"}, ())


async def test_pydantic_ai_counts_a_delegates_tokens(serve):
    model = serve([ToolUse("ask"), "From the delegate.", "Done."])
    agent = pydantic_ai.Agent("openai:gpt-5.4-mini")

    @agent.tool
    async def ask(run: pydantic_ai.RunContext) -> str:
        return (await pydantic_ai.Agent("openai:gpt-5.4-mini").run("Hi", usage=run.usage)).output

    assert from_pydantic_ai(await agent.run("Hi")).usage.output_tokens == model.billed.output_tokens


async def test_tokens_that_the_endpoint_did_not_report_are_unknown(serve):
    serve(["Hello."], usage=Usage())
    assert from_pydantic_ai(await pydantic_ai.Agent("openai:gpt-5.4-mini").run("Hi")).usage is None


@pytest.fixture(autouse=True)
def fresh_client(monkeypatch):
    """OpenAI Agents keeps one client, whose connections belong to an earlier test's loop."""
    monkeypatch.setattr("agents.models.openai_provider._http_client", None)


async def run_agents(agent, start):
    return await agents.Runner.run(agent, start, run_config=agents.RunConfig(tracing_disabled=True))


async def test_openai_agents_pauses_and_resumes(serve):
    serve([TRACK_TWO, REFUND_TWO, "Done."])
    tools = [
        agents.function_tool(tracker(ValueError)),
        agents.function_tool(refund, needs_approval=True),
    ]
    agent = agents.Agent(name="helpdesk", model="gpt-5.4-mini", tools=tools)
    paused = await run_agents(agent, "Hi")
    turn = from_openai_agents(paused, model=agent.model)
    assert (gist(turn), request_ids(turn)) == (TRACKED + PAUSED, ["r1", "r2"])
    assert turn.events[3].output == {"days": 2}
    assert_billed(turn, 2)

    state = paused.to_state()
    state.approve(paused.interruptions[0])
    state.reject(paused.interruptions[1], rejection_message="Too late.")
    resumed = await run_agents(agent, state)
    turn = from_openai_agents(resumed, since=paused, model=agent.model)
    assert (set(gist(turn)), turn.status) == (RESUMED, "completed")
    assert_billed(turn, 1)
    assert_billed(from_openai_agents(resumed, since=None), 3, model=None)
    with pytest.raises(TypeError, match="since=paused"):
        from_openai_agents(resumed)


async def test_openai_agents_handoff_is_a_subagent(serve):
    serve([ToolUse("transfer_to_billing", {}, "h"), '{"queue": "billing"}'])
    billing = agents.Agent(name="billing", output_type=Ticket)
    turn = from_openai_agents(await run_agents(agents.Agent("triage", handoffs=[billing]), "Hi"))
    assert gist(turn)[2:4] == [("delegates", "billing"), ("delegated", "completed")]
    assert turn.data == {"queue": "billing"}


@pytest.mark.parametrize("version", ["v1", "v2"])
async def test_langgraph_pauses_and_resumes(serve, version):
    serve([REFUND_TWO, "Done.", "Again."])
    review = HumanInTheLoopMiddleware(interrupt_on={"refund": True})
    graph = create_agent(
        "openai:gpt-5.4-mini", [refund], middleware=[review], checkpointer=InMemorySaver()
    )
    paused = await graph.ainvoke(HELLO, THREAD, version=version)
    turn = from_langchain_messages(paused)
    assert gist(turn) == PAUSED
    assert_billed(turn, 1)

    decisions = [{"type": "approve"}, {"type": "reject", "message": "Too late."}]
    responses = [
        InputResponse(request_id=id, option_id=decision["type"])
        for id, decision in zip(request_ids(turn), decisions, strict=True)
    ]
    resumed = await graph.ainvoke(Command(resume={"decisions": decisions}), THREAD, version=version)
    turn = from_langchain_messages(resumed, since=paused, responses=responses)
    assert (set(gist(turn)), turn.status) == (RESUMED, "completed")
    assert_billed(turn, 1)

    later = await graph.ainvoke(HELLO, THREAD, version=version)
    assert gist(from_langchain_messages(later, since=resumed)) == ["Again."]
    with pytest.raises(TypeError, match="since=previous"):
        from_langchain_messages(later)


async def test_a_bare_interrupt_in_a_tool_asks_about_that_call(serve):
    def pay(usd: int) -> str:
        """Pays."""
        return "paid" if interrupt("Really pay?") == "approve" else "not paid"

    serve([ToolUse("pay", {"usd": 5}, "p"), "Done."])
    graph = create_agent("openai:gpt-5.4-mini", [pay], checkpointer=InMemorySaver())
    paused = await graph.ainvoke(HELLO, THREAD)
    request = from_langchain_messages(paused).events[-1].request
    assert (request.prompt, request.action, request.input) == ("Really pay?", "pay", {"usd": 5})

    resumed = await graph.ainvoke(Command(resume={request.id: "reject"}), THREAD)
    answer = InputResponse(request_id=request.id, option_id="reject")
    turn = from_langchain_messages(resumed, since=paused, responses=[answer])
    assert gist(turn) == [("p", "rejected"), "Done."]
    messages = resumed["messages"]
    assert from_langchain_messages(messages_to_dict(messages)) == from_langchain_messages(messages)


def test_an_interrupt_outside_any_tool_is_a_question():
    state = {"messages": [], "__interrupt__": [{"id": "i", "value": {"question": "Which city?"}}]}
    [asked] = from_langchain_messages(state).events
    assert (asked.request.id, asked.request.prompt, asked.request.action) == (
        "i",
        "Which city?",
        None,
    )


def test_the_ai_sdks_recorded_steps():
    steps = ai_sdk_steps()
    turn = from_ai_sdk(steps["paused"])
    assert gist(turn) == [
        *TRACKED,
        ("c3", "refund", {"order": 7}),
        ("asks", "refund", {"order": 7}),
    ]
    assert [event.output for event in turn.events[3:5]] == [{"days": 2}, "no such order"]
    assert request_ids(turn) == [steps["paused"][1]["content"][1]["approvalId"]]
    assert_billed(turn, 2, bill=BILL.model_copy(update={"cache_write_tokens": 0}))
    assert gist(from_ai_sdk(steps["approved"])) == [("c3", "completed"), "Refunded."]
    assert gist(from_ai_sdk({"steps": steps["rejected"]})) == [("c3", "rejected"), "Not refunded."]


def test_the_ai_sdks_steps_before_they_had_content():
    call = {"toolCallId": "c", "toolName": "track", "args": {"order": 7}}
    step = {"text": "Hi.", "toolCalls": [call], "toolResults": [call | {"result": "late"}]}
    assert gist(from_ai_sdk([step])) == ["Hi.", ("c", "track", {"order": 7}), ("c", "completed")]
