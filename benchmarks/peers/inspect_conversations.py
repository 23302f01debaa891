import json
import os
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser
from inspect_ai.scorer import includes
from inspect_ai.solver import solver
from inspect_ai.tool import tool

JOB = json.loads(os.environ["JOB"])
FOLDER = Path.cwd()


@tool
def search():
    async def execute(query: str) -> str:
        """Searches.

        Args:
            query: What to look for.
        """
        return os.urandom(2500).hex()

    return execute


@solver
def converse():
    async def solve(state, generate):
        state.tools = [search()] if JOB["tools"] else []
        state = await generate(state)
        for turn in range(1, JOB["turns"]):
            state.messages.append(ChatMessageUser(content=f"question {turn}"))
            state = await generate(state)
        (FOLDER / f"finished-{state.sample_id}").touch()
        return state

    return solve


@task
def conversations():
    samples = [Sample(f"case {n}", target="done", id=n + 1) for n in range(JOB["conversations"])]
    return Task(samples, solver=converse(), scorer=includes())
