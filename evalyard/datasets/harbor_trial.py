"""Runs a Harbor task as Harbor does: for each step, set up, ask the agent, then verify."""

import asyncio
import math
import time
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from evalyard.adapters.context import AgentContext
from evalyard.authoring.locations import SourceLocation
from evalyard.datasets import harbor_artifacts
from evalyard.datasets.harbor_artifacts import Collected, become
from evalyard.datasets.harbor_config import Healthcheck
from evalyard.datasets.harbor_environment import Environment
from evalyard.datasets.harbor_task import Step, Task
from evalyard.datasets.harbor_verifier import (
    EMPTY,
    OPEN_LOGS,
    Verification,
    VerifierRun,
    deciding,
    passes,
    read_folders,
)
from evalyard.model.errors import AuthoringError, SandboxError
from evalyard.model.events import ActionCalled, ActionResult, Loc
from evalyard.model.scores import BUILT_IN
from evalyard.model.turn import Turn, TurnInput
from evalyard.runtime.root import project_relative
from evalyard.runtime.secrets import clip
from evalyard.sandboxes.grading.strays import Strays
from evalyard.sandboxes.tools import run_tool
from evalyard.scoring.grade import GATE, SCORE_ONLY, Grade, Weight

if TYPE_CHECKING:
    from evalyard.authoring.context import EvalContext
    from evalyard.authoring.session import Session
    from evalyard.sandboxes.sandbox import Sandbox

_LINES_SHOWN = 10


class VerifierError(Exception):
    """The verifier gave no reward, so the attempt is `errored`."""


class HarborTrial:
    """A task's `setup`, `test` and `solution`."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._step_in: WeakKeyDictionary[Sandbox, Step] = WeakKeyDictionary()

    async def setup(self, sandbox: "Sandbox | None") -> None:
        if sandbox is None:
            raise AuthoringError(
                "A Harbor task is done in a sandbox, and this agent is remote. "
                "Use a coding agent, or one made with define_sandbox_agent."
            )
        table = self.task.environment.table
        await _furnish(sandbox, self.task.environment)
        sandbox.mcp_servers |= self.task.mcp_servers
        if table.skills_dir:
            sandbox.skills_dirs.append(sandbox.resolve(table.skills_dir))
        if table.healthcheck:
            await _until_healthy(sandbox, table.healthcheck)

    async def test(self, t: "EvalContext") -> None:
        sandbox, steps = t._ctx.sandbox, self.task.steps
        strays = Strays(sandbox)
        image_has_tests = bool(await run_tool(sandbox.machine, "[ -e /tests ] && echo yes; :"))
        done: list[Verification] = []
        for step in steps:
            try:
                await self._prepare(sandbox, step, first=not done)
            except _SetUpFailure as failure:
                if all(passes(one.rewards) for one in done):
                    raise SandboxError(str(failure)) from None
                break  # It builds on a step that the agent got wrong.
            await self._ask(sandbox, t.new_session() if done else t, step, strays)
            collected = await harbor_artifacts.collect(sandbox, step, t.log)
            if step.verifier.separate:
                found = await _verify_separately(sandbox, step, collected)
            else:
                if not image_has_tests:
                    await run_tool(sandbox.machine, EMPTY, "/tests", root=True)
                await self.task.environment.open_hosts(sandbox, step.verifier.hosts)
                watched = bool(await strays.find())
                found = await VerifierRun(sandbox, step, watched=watched).verify()
            _record_step(t, step, found, collected)
            done.append(found)
            missed = (
                found.rewards.get(name, -math.inf) < it for name, it in step.min_reward.items()
            )
            if found.tampering or any(missed):
                break
        await become(sandbox.machine, steps[len(done) - 1].user)
        if steps[0].name:
            self._record_total(t, done)

    async def solve(self, input: TurnInput, ctx: AgentContext) -> Turn:
        sandbox = ctx.sandbox
        solution = self._step_in[sandbox].solution
        assert solution
        await sandbox.upload_members(await read_folders(sandbox, [solution]), "/solution")
        await run_tool(sandbox.machine, "chmod +x /solution/solve.sh", root=True)
        env = {"DEBIAN_FRONTEND": "noninteractive", **self.task.solution_env}
        done = await sandbox.run_shell("(/solution/solve.sh) 2>&1", env=env)
        called = ActionCalled(call_id="1", name="shell", input={"command": "/solution/solve.sh"})
        result = ActionResult(
            call_id="1", output=done.stdout, status="failed" if done.exit_code else "completed"
        )
        return Turn(events=(called, result), events_complete=True)

    async def _prepare(self, sandbox: "Sandbox", step: Step, first: bool) -> None:
        self._step_in[sandbox] = step
        if not first:
            earlier = ("/tests", "/logs/verifier")
            await run_tool(sandbox.machine, f"{EMPTY}; {OPEN_LOGS}", *earlier, root=True)
            await self.task.environment.open_hosts(sandbox, self.task.environment.table.baseline)
            await become(sandbox.machine, step.user)
        if step.workdir:
            await sandbox.upload_directory(step.workdir, later_history=True)
            if (step.workdir / "setup.sh").is_file():
                done = await sandbox.run_command("bash", [sandbox.resolve("setup.sh")])
                if done.exit_code:
                    problem = f"exited with {done.exit_code}: {clip(done.stderr, 500)}"
                    raise _SetUpFailure(f"The setup.sh of the step {step.name} {problem}")
        if step.healthcheck:
            await _until_healthy(sandbox, step.healthcheck)

    async def _ask(
        self, sandbox: "Sandbox", session: "Session", step: Step, strays: Strays
    ) -> None:
        await self.task.environment.open_hosts(sandbox, step.hosts)
        sandbox.commands.spares_detached = True
        try:
            async with strays.during_send():
                turn = await session.send(step.instruction, timeout=step.timeout)
        finally:
            sandbox.commands.spares_detached = False
        turn.allow_failure()  # Harbor grades an agent that failed.

    def _record_total(self, t: "EvalContext", done: list[Verification]) -> None:
        steps = self.task.steps
        rewards = done[-1].rewards
        if self.task.config.multi_step_reward_strategy == "mean":
            names = dict.fromkeys(name for one in done for name in one.rewards)
            rewards = {name: fmean(one.rewards.get(name, 0) for one in done) for name in names}
        place = SourceLocation(
            Loc(file=project_relative(self.task.folder / "task.toml"), line=1), ""
        )
        each = (
            f"{step.name}: {', '.join(f'{it:g}' for it in one.rewards.values())}"
            for step, one in zip(steps, done, strict=False)
        )
        _record_rewards(t, rewards, Grade(None, f"by step, {'; '.join(each)}"), place)
        if len(done) < len(steps):
            stopped = Grade.of(False, f"the step {steps[len(done)].name} was not reached")
            t._recorder.record("steps", lambda: stopped, GATE, place)


class _SetUpFailure(SandboxError):
    """A script or a health check of the task's failed, though the sandbox works."""


async def _furnish(sandbox: "Sandbox", environment: Environment) -> None:
    await environment.open_hosts(sandbox, environment.table.baseline)
    if environment.files:
        await sandbox.upload_directory(environment.files, later_history=True)
    await run_tool(sandbox.machine, OPEN_LOGS, root=True)


async def _verify_separately(
    agents: "Sandbox", step: Step, collected: list[Collected]
) -> Verification:
    environment = step.verifier.separate
    assert environment
    sandbox = await agents.another(environment.backend)
    try:
        await _furnish(sandbox, environment)
        await harbor_artifacts.deliver(sandbox, collected)
        await environment.open_hosts(sandbox, step.verifier.hosts)
        return await VerifierRun(sandbox, step, watched=False).verify()
    finally:
        await sandbox.stop()


def _record_step(
    t: "EvalContext", step: Step, found: Verification, collected: list[Collected]
) -> None:
    """Raises `VerifierError` if there is no reward, once the verifier's files are recorded."""
    place = SourceLocation(Loc(file=project_relative(step.verifier.script), line=1), "")
    artifacts = harbor_artifacts.as_stored([*found.logs, *collected], step.name)
    ending = "\n".join(found.output.splitlines()[-_LINES_SHOWN:])
    evidence = Grade(None, ending, found.output, hidden_tests=found.tests, artifacts=artifacts)
    if found.tampering:
        found.rewards = {"reward": 0}
        t._recorder.record("no_tampering", lambda: Grade(0, found.tampering or ""), GATE, place)
    elif found.problem:
        t._recorder.record(
            "reward", lambda: evidence._replace(detail=found.problem or ""), GATE, place
        )
        raise VerifierError(f"tests/test.sh {found.problem}.\n{found.output}".strip())
    _record_rewards(t, found.rewards, evidence, place, step.name)


def _record_rewards(
    t: "EvalContext",
    rewards: dict[str, float],
    evidence: Grade,
    place: SourceLocation,
    step: str = "",
) -> None:
    """Those that decide are gates, or a step's scores. The rest are metrics, in any unit."""
    for name in sorted(rewards, key=lambda name: name not in deciding(rewards)):
        reward, label = rewards[name], f"{step}/{name}" if step else name
        if label in BUILT_IN:
            label = f"verifier/{name}"
        if name in deciding(rewards):
            detail = (
                f"the verifier gave {reward:g}\n{evidence.detail}".strip() if reward < 1 else ""
            )
            grade = evidence._replace(score=min(max(reward, 0.0), 1.0), detail=detail)
            weight = replace(SCORE_ONLY if step else Weight("gate", 1), name=label)
            evidence = evidence._replace(hidden_tests=(), artifacts=())
        else:
            grade, weight = Grade(reward), replace(SCORE_ONLY, name=label, better="higher")
        t._recorder.record(label, partial(Grade, *grade), weight, SourceLocation(place.loc, label))


async def _until_healthy(sandbox: "Sandbox", check: Healthcheck) -> None:
    """As in Docker, a failure within the start period does not count."""
    counts_from = time.monotonic() + check.start_period_sec
    failures = 0
    while (await sandbox.run_shell(check.command, timeout=check.timeout_sec)).exit_code:
        starting = time.monotonic() < counts_from
        failures += not starting
        if failures == check.retries:
            raise _SetUpFailure(f"The health check `{check.command}` failed {failures} times.")
        await asyncio.sleep(check.start_interval_sec if starting else check.interval_sec)
