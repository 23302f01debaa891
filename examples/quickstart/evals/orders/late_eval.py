from evalyard import EvalContext, define_eval
from evalyard.expect import includes


@define_eval(tags=["smoke"])
async def test(t: EvalContext) -> None:
    """Finds the parcel before it promises anything."""
    turn = await t.send("Order 1042 has not arrived.")
    turn.called_tool("track_parcel", input={"order": 1042})
    t.check(t.reply, includes("Friday"))
    t.not_called_tool("refund")


@define_eval
async def remembers(t: EvalContext) -> None:
    """Knows which order is meant in the next turn, but not in another conversation."""
    await t.send("I am asking about order 1077.")
    again = await t.send("Where is it now?")
    again.called_tool("track_parcel", input={"order": 1077})
    stranger = await t.new_session().send("Where is it now?")
    stranger.used_no_tools()
