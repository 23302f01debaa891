import json
import secrets

from problems import PROBLEMS, REQUEST, canonical

from evalyard import EvalContext, define_eval
from evalyard.expect import includes


@define_eval(rows=PROBLEMS, key=lambda row: row["task_id"].split("/")[1], solution=canonical)
async def test(t: EvalContext, row: dict[str, str]) -> None:
    """The function in solution.py passes tests that are uploaded only afterwards."""
    await t.send(REQUEST + row["prompt"])
    t.sandbox.file_changed("solution.py")

    # A solution that exits while it is imported also gives exit code 0, but never prints this.
    proof = secrets.token_hex(8)
    problem = json.dumps({"test": row["test"], "entry_point": row["entry_point"], "proof": proof})
    run = await t.sandbox.verify("hidden", "python3 hidden/run.py", stdin=problem, timeout=60)
    if run.exit_code == 0:
        t.check(run.stdout, includes(proof))
