"""The HumanEval problems, and agents that need no model."""

import os

from evalyard import AgentContext, TurnInput, define_sandbox_agent
from evalyard.datasets import load_rows

PROBLEMS = load_rows(os.environ.get("HUMANEVAL", "HumanEval.jsonl.gz"))
REQUEST = "Complete this function, and save the whole module as solution.py.\n\n"
_CANONICAL = {problem["prompt"]: problem["canonical_solution"] for problem in PROBLEMS}


@define_sandbox_agent
async def canonical(input: TurnInput, ctx: AgentContext) -> str:
    """Writes the data set's own solution."""
    stub = input.text.removeprefix(REQUEST)
    await ctx.sandbox.write_files({"solution.py": stub + _CANONICAL[stub]})
    return "Saved."


@define_sandbox_agent
async def empty(input: TurnInput, ctx: AgentContext) -> str:
    """Writes a function that does nothing."""
    await ctx.sandbox.write_files({"solution.py": input.text.removeprefix(REQUEST) + "    pass\n"})
    return "Saved."
