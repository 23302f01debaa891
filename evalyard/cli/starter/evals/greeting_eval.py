from evalyard import EvalContext, define_eval
from evalyard.expect import includes


@define_eval(tags=["smoke"])
async def test(t: EvalContext) -> None:
    """Greets the user, and needs no tool for that."""
    await t.send("Hi there")
    t.check(t.reply, includes("Hello"))
    t.used_no_tools()
