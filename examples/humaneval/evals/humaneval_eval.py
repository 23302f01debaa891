import json

from problems import PROBLEMS, REQUEST, canonical

from evalyard import EvalContext, define_eval


@define_eval(rows=PROBLEMS, key=lambda row: row["task_id"].split("/")[1], solution=canonical)
async def test(t: EvalContext, row: dict[str, str]) -> None:
    """The function in solution.py passes tests that are uploaded only afterwards."""
    await t.send(REQUEST + row["prompt"])
    t.sandbox.file_changed("solution.py")
    problem = json.dumps({"test": row["test"], "entry_point": row["entry_point"]})
    await t.sandbox.verify("hidden", "python3 hidden/run.py", stdin=problem, timeout=60)
