import os

from evalyard import define_agent, define_experiment
from evalyard.adapters import from_ai_sdk


@define_agent
async def agent(input, ctx):
    """Calls a route that ends in `return Response.json((await generateText(...)).steps)`."""
    url = os.environ.get("AI_SDK_URL", "http://localhost:3000/api/chat")
    response = await ctx.http.post(url, json={"prompt": input.text})
    return from_ai_sdk(response.raise_for_status().json())


experiment = define_experiment(agent=agent, evals=["parcel"])
