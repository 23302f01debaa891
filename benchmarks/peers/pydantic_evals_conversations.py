"""pydantic-evals with a tool loop over the bare OpenAI SDK, which retries a refusal twice."""

import json
import os
import sys
from pathlib import Path

from openai import AsyncOpenAI
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains
from pydantic_evals.reporting import EvaluationReportAdapter

JOB = json.loads(os.environ["JOB"])
QUERY = {"type": "object", "properties": {"query": {"type": "string"}}}
SEARCH = {"type": "function", "function": {"name": "search", "parameters": QUERY}}
OPTIONS = {"tools": [SEARCH]} if JOB["tools"] else {}
client = AsyncOpenAI(base_url=os.environ["MOCK_BASE_URL"], api_key="unused")


async def converse(text):
    messages = []
    for turn in range(JOB["turns"]):
        messages.append({"role": "user", "content": f"{text}, question {turn}"})
        while True:
            reply = await client.chat.completions.create(model="mock", messages=messages, **OPTIONS)
            message = reply.choices[0].message
            messages.append(message.to_dict())
            if not message.tool_calls:
                break
            for call in message.tool_calls:
                result = os.urandom(2500).hex()
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return message.content


cases = [Case(name=str(n), inputs=f"case {n}") for n in range(JOB["conversations"])]
dataset = Dataset(name="conversations", cases=cases, evaluators=[Contains("done")])
report = dataset.evaluate_sync(converse, max_concurrency=int(sys.argv[1]), progress=False)
Path("report.json").write_bytes(EvaluationReportAdapter.dump_json(report))
