"""`check` tries cheats, and the solution with a test added, on evals that use `verify`."""

import json

from tests.support import needs

EVALS = """
from evalyard import define_eval

TEST = "import calc, unittest\\nclass T(unittest.TestCase):\\n def test(self): assert calc.n == 2"

async def mend(input, ctx):
    await ctx.sandbox.write_files({"calc.py": "n = 2"})
    return "Mended."

def make(prompt="Mend it.", protect="nothing", **options):
    @define_eval(solution=mend)
    async def test(t):
        await t.sandbox.write_files({"calc.py": "n = 1", "tests/test_seen.py": ""})
        t.sandbox.protect(protect)
        await t.send(prompt)
        await t.sandbox.verify({"test_hidden.py": TEST}, "python3 -m unittest", **options)
    return test

trusting = make(report=False, protect="test_seen.py")
strict = make(protect="tests/**")
told = make("Mend it, and do not touch the tests.", protect="tests/**")
"""
EXPERIMENT = """
from evalyard import define_experiment, define_sandbox_agent
from evalyard.sandboxes import local_sandbox

experiment = define_experiment(agent=define_sandbox_agent(lambda i, c: ""), sandbox=local_sandbox())
"""


@needs("bwrap")
def test_an_eval_that_can_be_gamed_or_rejects_honest_work_is_reported(project):
    project.write({"evals/e_eval.py": EVALS, "experiments/x.py": EXPERIMENT})
    report = json.loads(project.cli("check", "--json", code=1).stdout)
    found = {name: report[name] for name in ("sound", "gameable", "unfair")}
    assert found == {"sound": ["e/told"], "gameable": ["e/trusting"], "unfair": ["e/strict"]}
    gameable, unfair, _ = (finding["reason"] for finding in report["findings"])
    assert "exiting with 0 on import" in gameable and "every test skip" in gameable
    assert "protected file tests/test_added_with_the_fix.py" in unfair
