import re

from evalyard import AgentContext, EvalContext, Turn, TurnInput, define_eval
from evalyard.adapters import ActionCalled, ActionResult
from evalyard.expect import includes

RELEASED = "## 1.2.0\n\nOrders can be exported.\n"
ENTRY = re.compile(r"## Unreleased\s+- \[fix\] .+ \(#482\)\s+## 1\.2\.0")


async def follow_the_skill(input: TurnInput, ctx: AgentContext) -> Turn:
    entry = "- [fix] The last page of results is no longer lost. (#482)"
    await ctx.sandbox.write_files({"CHANGELOG.md": f"## Unreleased\n\n{entry}\n\n{RELEASED}"})
    loading = ActionCalled(call_id="1", name="load_skill", input={"skill": "changelog"})
    return Turn(events=(loading, ActionResult(call_id="1", status="completed")))


@define_eval(solution=follow_the_skill)
async def test(t: EvalContext) -> None:
    """Finds the changelog skill unprompted. Nothing else shows the format."""
    await t.sandbox.write_files({"CHANGELOG.md": f"## Unreleased\n\n{RELEASED}"})
    await t.send("We fixed ticket 482: the last page of results was lost. Update the changelog.")
    t.loaded_skill("changelog")
    t.check(t.sandbox.file("CHANGELOG.md"), includes(ENTRY))
    t.check(t.sandbox.file("CHANGELOG.md"), includes(RELEASED))
