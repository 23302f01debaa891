from anthropic import Anthropic, beta_tool
from shop import track_parcel

from evalyard import define_agent, define_experiment
from evalyard.adapters import from_anthropic_message


@define_agent
def agent(input, ctx):
    asked = [{"role": "user", "content": input.text}]
    runner = Anthropic().beta.messages.tool_runner(
        model=ctx.model, max_tokens=1024, messages=asked, tools=[beta_tool(track_parcel)]
    )
    new = [one for answer in runner for one in (answer, runner.generate_tool_call_response())]
    return from_anthropic_message(*filter(None, new))


experiment = define_experiment(agent=agent, model="claude-haiku-4-5", evals=["parcel"])
