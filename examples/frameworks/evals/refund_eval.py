from evalyard import EvalContext, define_eval

ANSWERS = [{"answer": "approve", "status": "completed"}, {"answer": "reject", "status": "rejected"}]


@define_eval(rows=ANSWERS, key="answer")
async def test(t: EvalContext, row: dict[str, str]) -> None:
    """Refunds only with a person's approval."""
    paused = await t.send("Refund order 1042.")
    paused.called_tool("refund", status="pending")
    t.require_input_request(action="refund", input={"order": 1042})
    await t.respond(row["answer"])
    t.called_tool("refund", count=1)
    t.called_tool("refund", status=row["status"])
    t.succeeded()
