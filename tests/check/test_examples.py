import json

from tests.support import needs

pytestmark = needs("bwrap")

VACUOUS = """
from evalyard import define_eval

@define_eval
async def test(t):
    await t.send("Fix it, and leave no TODO behind.")
    t.sandbox.not_in_diff("TODO")
"""


def test_humaneval_is_sound(project, data):
    env = {"HUMANEVAL": str(data / "human-eval" / "HumanEval.jsonl.gz")}
    some = [f"humaneval/{number}" for number in range(100, 164, 32)]
    done = project.copy_example("humaneval").cli("check", "canonical", *some, env=env)
    assert done.stdout == "2 sound.\n"


def test_faults_planted_in_the_coding_example_are_caught(project):
    project.copy_example("coding").write({"evals/tidy_eval.py": VACUOUS})
    bug = project.root / "evals/bugs/paging"
    (bug / "fix/paging.py").write_text((bug / "start/paging.py").read_text())
    report = json.loads(
        project.cli("check", "compare", "tidy", "bugs/paging", "skill", "--json", code=1).stdout
    )
    assert (report["vacuous"], report["unsolvable"]) == (["tidy"], ["bugs/paging"])
    assert report["sound"] == ["skill"]
