from anthropic import Anthropic, beta_tool
from shop import track_parcel

from evalyard import define_agent, define_experiment


@define_agent(gateway=True)
def agent(input, ctx):
    asked = [{"role": "user", "content": input.text}]
    runner = Anthropic().beta.messages.tool_runner(
        model=ctx.model, max_tokens=1024, messages=asked, tools=[beta_tool(track_parcel)]
    )
    return runner.until_done().content[-1].text


experiment = define_experiment(agent=agent, model="claude-haiku-4-5", evals=["parcel"])
