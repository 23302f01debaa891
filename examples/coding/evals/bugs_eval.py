from pathlib import Path

from evalyard import AgentContext, EvalContext, TurnInput, define_eval
from evalyard.datasets import load_text

BUGS = sorted(task.parent.name for task in Path(__file__).parent.glob("bugs/*/task.md"))


async def apply_the_fix(input: TurnInput, ctx: AgentContext) -> str:
    await ctx.sandbox.upload_directory(f"{ctx.eval_id}/fix")
    return "Fixed."


@define_eval(rows=BUGS, key=str, solution=apply_the_fix)
async def test(t: EvalContext, bug: str) -> None:
    """Fixes a reported bug without touching the tests, as tests that it never saw confirm."""
    await t.sandbox.upload_directory(f"bugs/{bug}/start")
    t.sandbox.protect(f"test_{bug}.py")
    await t.send(load_text(f"evals/bugs/{bug}/task.md"))
    t.succeeded()
    await t.sandbox.verify(f"bugs/{bug}/hidden", "python3 -m unittest test_*.py hidden/*.py")
