from evalyard import EvalContext, define_eval
from evalyard.datasets import load_rows
from evalyard.expect import includes


@define_eval(rows=load_rows("data/tickets.csv"), key="id")
async def test(t: EvalContext, row: dict[str, str]) -> None:
    """Sends each ticket to the right queue."""
    await t.send(row["text"])
    t.check(t.reply, includes(row["queue"]))
