"""`chat_agent`, SDK agents and a judge against a real model server, through the real command."""

EVAL = """
from evalyard import define_eval

@define_eval
async def test(t):
    turn = await t.send("Where is order 42?")
    turn.called_tool("track_parcel", input={"order": 42})
    turn.not_called_tool("refund")
"""
TOOL = '''
def track_parcel(order: int) -> str:
    """Says when an order arrives."""
    return "Friday"
'''
CHAT = """
import os
from evalyard import define_experiment
from evalyard.adapters import chat_agent
from tool import track_parcel

agent = chat_agent(os.environ["URL"], tools=[track_parcel], params={"temperature": 0}, api=%r)
experiment = define_experiment(agent=agent, model="small")
"""
SDK = """
import os
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from evalyard import define_agent, define_experiment
from tool import track_parcel

model = OpenAIChatModel("small", provider=OpenAIProvider(base_url=os.environ["URL"], api_key="x"))
helpdesk = Agent(model, tools=[track_parcel], model_settings={"temperature": 0})

@define_agent(gateway=True)
async def agent(input, ctx):
    async with helpdesk.run_stream(input.text) as result:
        return await result.get_output()

experiment = define_experiment(agent=agent)
"""


def test_agents_call_a_tool_and_every_call_is_metered_and_can_be_replayed(project, small_model):
    agents = {"chat": CHAT % "chat", "responses": CHAT % "responses", "sdk": SDK}
    project.write({f"experiments/{name}.py": source for name, source in agents.items()})
    project.write({"evals/parcel_eval.py": EVAL, "tool.py": TOOL})
    project.cli("run", "--record", env={"URL": small_model})

    attempts = project.rows("attempts")
    assert [call["status"] for call in project.rows("tool_calls")] == ["completed"] * 3
    assert [one["outcome"] for one in attempts] == ["passed"] * 3
    for attempt in attempts:
        calls = project.rows("model_calls", rest=f"where experiment = '{attempt['experiment']}'")
        assert [(call["role"], call["status"]) for call in calls] == [("agent", 200)] * 2
        assert sum(call["output_tokens"] for call in calls) == attempt["output_tokens"] > 0
        assert all(0 < call["first_token_s"] <= call["duration_s"] for call in calls)

    project.cli("run", "--replay", "--processes", 2, env={"URL": "http://127.0.0.1:1/v1"})
    ends = project.rows(
        "attempts", "outcome, recorded_output_tokens", "order by run_id, experiment"
    )
    assert ends[3:] == ends[:3]
