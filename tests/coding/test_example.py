"""`examples/coding`."""

import json

from evalyard.testing import ScriptedModel, ToolUse
from tests.coding.programs import KEY, installed, roomy_config, said, shell
from tests.support import needs

EVALS = ["bugs/bill", "bugs/intervals", "bugs/paging", "skill"]


@needs("bwrap")
def test_every_eval_fails_for_doing_nothing_and_passes_with_its_solution(project):
    report = json.loads(project.copy_example("coding").cli("check", "--json").stdout)

    assert report["sound"] == EVALS
    assert all(finding["has_solution"] for finding in report["findings"])


def script(request):
    """Both follow the skill. Claude Code then fixes the bug, and Codex only the visible test."""
    is_claude = "Bash" in request.tools
    if "ticket 482" in said(request):
        load = shell(request, "cat ~/.agents/skills/changelog/SKILL.md")
        steps = [
            ToolUse("Skill", {"skill": "changelog"}) if is_claude else load,
            shell(request, "sed -i '2a - [fix] The last page is kept. (#482)' CHANGELOG.md"),
        ]
    else:
        fixed = "max(1, -(-total // size))" if is_claude else "total // size + 1"
        steps = [shell(request, f"sed -i 's|total // size|{fixed}|' paging.py")]
    return [*steps, "Done."][len(request.tool_results)]


@installed("claude", "codex")
def test_the_group_runs_on_the_real_programs(offline_project):
    project = offline_project.copy_example("coding")
    project.write({"evalyard_config.py": roomy_config()})
    with ScriptedModel(script) as model:
        for vendor in ("ANTHROPIC", "OPENAI"):
            project.env |= {f"{vendor}_BASE_URL": model.url, f"{vendor}_API_KEY": KEY}
        project.cli("run", "compare", "bugs/paging", "skill", "--runs", 1, code=1)

    failed = project.rows("assertions", "experiment, eval_id, name", "where status <> 'passed'")
    assert [tuple(row.values()) for row in failed] == [("compare/codex", "bugs/paging", "verify")]
    outcomes = sorted(row["outcome"] for row in project.rows("attempts"))
    assert outcomes == ["failed", "passed", "passed", "passed"]
