import os

from evalyard import define_eval
from evalyard.expect import includes


@define_eval(rows=range(1, int(os.environ["EVALS"]) + 1))
async def test(t, number):
    await t.send(f"case {number}")
    t.check(t.reply, includes(f"the answer is {number}"))
