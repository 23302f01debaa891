"""`evalyard check`."""

import json
import sys
from collections import Counter
from contextlib import redirect_stdout
from typing import Annotated, get_args

from cyclopts import Parameter

from evalyard.adapters.agent import define_sandbox_agent
from evalyard.authoring.definitions import define_experiment
from evalyard.cli.options import JsonOption, ProjectOption
from evalyard.cli.stopping import run_until_stopped
from evalyard.model.checking import build
from evalyard.project.discovery import experiment_files
from evalyard.project.loading import load_project
from evalyard.project.objects import Selection
from evalyard.project.plan import Project, Request
from evalyard.project.planning import make_plan
from evalyard.runtime.terminal import printable
from evalyard.tasks.check import Finding, Status, check


def command(
    selector: Annotated[str | None, Parameter(help="An experiment or a group.")] = None,
    *evals: Annotated[str, Parameter(help="Eval ids or prefixes.")],
    tag: Annotated[tuple[str, ...], Parameter(help="Keep evals with this tag.")] = (),
    strict: Annotated[bool | None, Parameter(help="Let soft assertions fail an attempt.")] = None,
    timeout: Annotated[float | None, Parameter(help="Seconds for each attempt.")] = None,
    max_concurrency: Annotated[int | None, Parameter(help="Attempts at once.")] = None,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Test the evals themselves: find vacuous, unsolvable, gameable and unfair ones."""
    fields = {"selector": selector, "filters": evals, "tags": tag, "strict": strict}
    limits = {"timeout": timeout, "max_concurrency": max_concurrency}
    request = build(Request, "check", fields | limits)
    with redirect_stdout(sys.stderr):  # Whatever the project's own code prints is not the report.
        loaded = load_project(project)
        plan = make_plan(loaded, request, None if selector else _without_experiments(loaded))
        findings = run_until_stopped(check(plan))
    statuses = {finding.status for finding in findings}
    ok = statuses - {"skipped"} == {"sound"}
    print(json.dumps(_as_json(findings, ok)) if as_json else printable(_as_text(findings)))
    return 0 if ok else 1


def _without_experiments(project: Project) -> Selection | None:
    """No agent is called, so the config's sandbox is all that coding evals need."""
    if experiment_files(project) or project.config.sandbox is None:
        return None
    unused = define_sandbox_agent(lambda input, ctx: "")
    return Selection(experiments={"config": define_experiment(agent=unused)})


def _as_json(findings: list[Finding], ok: bool) -> dict[str, object]:
    """An eval is listed as sound only if it is so under every experiment."""
    doubted = {finding.eval_id for finding in findings if finding.status != "sound"}
    ids = {
        status: list(dict.fromkeys(f.eval_id for f in findings if f.status == status))
        for status in get_args(Status)
    }
    ids["sound"] = [id for id in ids["sound"] if id not in doubted]
    return {"ok": ok, **ids, "findings": [finding.model_dump() for finding in findings]}


def _as_text(findings: list[Finding]) -> str:
    lines = [
        f"{finding.status.upper()} {finding.eval_id} ({finding.experiment})\n  {finding.reason}"
        for finding in findings
        if finding.status != "sound"
    ]
    counts = Counter(finding.status for finding in findings)
    lines.append(", ".join(f"{counts[s]} {s}" for s in get_args(Status) if counts[s]) + ".")
    if unproven := sum(f.status == "sound" and not f.has_solution for f in findings):
        lines.append(f"Nothing shows that {unproven} of them can be passed: give them a solution=.")
    return "\n".join(lines)
