import json

from openai import AsyncOpenAI
from shop import track_parcel

from evalyard import define_agent, define_experiment

ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "track_parcel", "parameters": ORDER}}]


@define_agent(gateway=True)
async def agent(input, ctx):
    messages = [{"role": "user", "content": input.text}]
    async with AsyncOpenAI() as client:
        while True:
            create = client.chat.completions.create
            completion = await create(model=ctx.model, messages=messages, tools=TOOLS)
            answer = completion.choices[0].message
            if not answer.tool_calls:
                return answer.content
            messages += [answer, *map(reply, answer.tool_calls)]


def reply(call):
    output = track_parcel(**json.loads(call.function.arguments))
    return {"role": "tool", "tool_call_id": call.id, "content": output}


experiment = define_experiment(agent=agent, model="gpt-5.4-mini", evals=["parcel"])
