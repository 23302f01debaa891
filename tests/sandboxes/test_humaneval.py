"""The known answer: HumanEval's own solutions pass, and an empty body fails."""

import gzip
import os

import pytest


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kind", ["local", "docker"], indirect=True)
def test_the_canonical_solutions_pass_and_empty_ones_fail(project, data, kind, backend_source):
    """It takes 10 of the 164 problems, unless EVALYARD_TEST_THOROUGH is set."""
    project.copy_example("humaneval")
    for file in project.root.glob("experiments/*.py") if kind == "docker" else ():
        text = file.read_text().replace(")\n", f", sandbox={backend_source})\n")
        file.write_text(f"from evalyard.sandboxes import docker_sandbox\n{text}")
    whole = os.environ.get("EVALYARD_TEST_THOROUGH")
    count = 164 if whole else 10
    problems = data / "human-eval" / "HumanEval.jsonl.gz"
    if not whole:
        lines = gzip.decompress(problems.read_bytes()).splitlines(keepends=True)
        (problems := project.root / "some.jsonl").write_bytes(b"".join(lines[:count]))
    with project.start("run", env={"HUMANEVAL": str(problems)}) as process:
        output = "".join(process.communicate())
    assert process.returncode == 1, output
    assert project.rows(
        "attempts", "experiment, outcome, count(*) n", "group by all order by 1"
    ) == [
        {"experiment": "canonical", "outcome": "passed", "n": count},
        {"experiment": "empty", "outcome": "failed", "n": count},
    ]
    failed = project.rows("assertions", "distinct name", "where status = 'failed'")
    assert failed == [{"name": "verify"}]
