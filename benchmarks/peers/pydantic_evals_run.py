"""pydantic-evals at its quickest: the bare OpenAI SDK, and a report written only at the end."""

import os
import sys
from pathlib import Path

from openai import AsyncOpenAI
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains
from pydantic_evals.reporting import EvaluationReportAdapter

client = AsyncOpenAI(base_url=os.environ["MOCK_BASE_URL"], api_key="unused")


async def ask(text):
    messages = [{"role": "user", "content": text}]
    reply = await client.chat.completions.create(model="mock", messages=messages)
    return reply.choices[0].message.content


cases = [
    Case(name=str(n), inputs=f"case {n}", evaluators=[Contains(f"the answer is {n}")])
    for n in range(1, int(os.environ["EVALS"]) + 1)
]
dataset = Dataset(name="cases", cases=cases)
report = dataset.evaluate_sync(ask, max_concurrency=int(sys.argv[1]), progress=False)
Path("report.json").write_bytes(EvaluationReportAdapter.dump_json(report))
