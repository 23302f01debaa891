import secrets

from problems import PROBLEMS, REQUEST, canonical

from evalyard import EvalContext, define_eval
from evalyard.expect import command_succeeded, includes


@define_eval(rows=PROBLEMS, key=lambda row: row["task_id"].split("/")[1], solution=canonical)
async def test(t: EvalContext, row: dict[str, str]) -> None:
    """The function in solution.py passes tests that are uploaded only afterwards."""
    await t.send(REQUEST + row["prompt"])
    t.sandbox.file_changed("solution.py")

    # A solution that exits while it is imported also gives exit code 0, but never prints this.
    proof = secrets.token_hex(8)
    tests = f"from solution import *\n{row['test']}\ncheck({row['entry_point']})\nprint('{proof}')"
    await t.sandbox.write_files({"hidden_test.py": tests})
    run = await t.sandbox.run_command("python3", ["hidden_test.py"], timeout=60)
    await t.require(run, command_succeeded())
    t.check(run.stdout, includes(proof))
