import os
from functools import cache

from evalyard import define_agent, define_experiment


@cache
def client():
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=os.environ["MOCK_BASE_URL"], api_key="unused")


@define_agent(gateway=True)
async def agent(input, ctx):
    messages = ctx.session.state.setdefault("messages", [])
    messages.append({"role": "user", "content": input.text})
    completion = await client().chat.completions.create(model=ctx.model, messages=messages)
    messages.append(completion.choices[0].message)
    return completion.choices[0].message.content


experiment = define_experiment(agent=agent, model="mock")
