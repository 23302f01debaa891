"""Two simulated models that add numbers. Each slips on the sums that are too hard for it."""

import asyncio
import random
import re

from evalyard import AgentContext, Turn, TurnInput, Usage, define_agent

SKILL = {"small": 0.45, "large": 0.7}
SECONDS = {"small": 0.02, "large": 0.05}


@define_agent
async def calculator(input: TurnInput, ctx: AgentContext) -> Turn:
    model, prompt, temperature = str(ctx.model), str(ctx.flags["prompt"]), ctx.flags["temperature"]
    care = 0.12 * ("step by step" in prompt) + 0.1 * ("Check" in prompt)
    luck = random.Random(f"{input.text} {model} {prompt} {temperature}").gauss(0, 0.1)
    difficulty = random.Random(input.text).random()
    slips = difficulty + luck > SKILL[model] + care - 0.1 * temperature
    total = sum(map(int, re.findall(r"\d+", input.text))) + 10 * slips
    await asyncio.sleep(SECONDS[model])
    return Turn(
        events=[{"type": "message", "role": "assistant", "text": str(total)}],
        events_complete=True,
        usage=Usage(input_tokens=len(prompt + input.text), output_tokens=10 + round(800 * care)),
    )
