import json
import os

from evalyard import define_eval
from evalyard.expect import includes

JOB = json.loads(os.environ["JOB"])


@define_eval(rows=range(JOB["conversations"]))
async def test(t, number):
    for turn in range(JOB["turns"]):
        await t.send(f"case {number}, question {turn}")
    t.check(t.reply, includes("done"))
    for criterion in range(JOB["judges"]):
        t.judge.closed_qa(f"Does it meet criterion {criterion}?").gate()
