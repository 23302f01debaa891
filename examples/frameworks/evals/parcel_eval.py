from evalyard import EvalContext, define_eval


@define_eval
async def test(t: EvalContext) -> None:
    """Finds the parcel, and says when it will come."""
    turn = await t.send("Order 1042 has not arrived.")
    turn.called_tool("track_parcel", input={"order": 1042})
    turn.not_called_tool("refund")
    turn.message_includes("Friday")
    turn.max_tokens(50_000)
