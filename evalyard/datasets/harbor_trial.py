"""Runs a Harbor task as Harbor does: set up, ask the agent, then verify."""

import asyncio
import json
import math
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from evalyard.adapters.context import AgentContext
from evalyard.authoring.locations import SourceLocation
from evalyard.datasets.harbor_config import Healthcheck
from evalyard.datasets.harbor_task import Task
from evalyard.model.errors import AuthoringError, SandboxError
from evalyard.model.events import ActionCalled, ActionResult, Loc
from evalyard.model.turn import Turn, TurnInput
from evalyard.runtime.root import project_relative
from evalyard.runtime.secrets import clip, mask
from evalyard.scoring.grade import SCORE_ONLY, Grade, Weight

if TYPE_CHECKING:
    from evalyard.authoring.context import EvalContext
    from evalyard.authoring.sandbox_view import SandboxView
    from evalyard.sandboxes.sandbox import Sandbox

_LOGS = "/logs/agent /logs/verifier /logs/artifacts"
_OPEN_LOGS = f"mkdir -p {_LOGS} && chmod 777 {_LOGS}"
# What an agent without root left running can then write neither the tests nor a reward.
_ROOT_ONLY = "chown -hR 0:0 /tests && chmod 755 /logs/verifier && rm -rf /logs/verifier/*"
_VERIFY = "(/tests/test.sh) > /logs/verifier/test-stdout.txt 2>&1"
_LINES_SHOWN = 10
_REWARD_FILES = ("/logs/verifier/reward.json", "/logs/verifier/reward.txt")


class VerifierError(Exception):
    """The verifier gave no reward, so the attempt is `errored`."""


class HarborTrial:
    """A task's `setup`, `test` and `solution`."""

    def __init__(self, task: Task) -> None:
        self.task = task

    async def setup(self, sandbox: "Sandbox | None") -> None:
        if sandbox is None:
            raise AuthoringError(
                "A Harbor task is done in a sandbox, and this agent is remote. "
                "Use a coding agent, or one made with define_sandbox_agent."
            )
        files = self.task.folder / "environment"
        if self.task.dockerfile is None and files.is_dir():
            await sandbox.upload_directory(files)
        await _as_root(sandbox, _OPEN_LOGS)
        if healthcheck := self.task.config.environment.healthcheck:
            await _until_healthy(sandbox, healthcheck)

    async def test(self, t: "EvalContext") -> None:
        image_has_tests = (await t.sandbox.run_shell("test -e /tests")).exit_code == 0
        await t.send(self.task.instruction, timeout=self.task.config.agent.timeout_sec)
        t._recorder.gaps.expect(t._scope().turns)  # Harbor grades an agent that failed.
        planted = "/logs/verifier" if image_has_tests else "/logs/verifier /tests"
        # Closed first, or what the agent left running could refill it while it is being removed.
        close = "chmod 755 /logs/verifier 2>/dev/null"
        await _as_root(t.sandbox, f"{close}; rm -rf {planted} && {_OPEN_LOGS}")
        self._record(t, *await self._verify(t.sandbox))

    async def solve(self, input: TurnInput, ctx: AgentContext) -> Turn:
        await self._upload(ctx.sandbox, "solution")
        await _as_root(ctx.sandbox, "chmod +x /solution/solve.sh")
        env = {"DEBIAN_FRONTEND": "noninteractive", **self.task.solution_env}
        done = await ctx.sandbox.run_shell("(/solution/solve.sh) 2>&1", env=env)
        called = ActionCalled(call_id="1", name="shell", input={"command": "/solution/solve.sh"})
        result = ActionResult(
            call_id="1", output=done.stdout, status="failed" if done.exit_code else "completed"
        )
        return Turn(events=(called, result), events_complete=True)

    async def _upload(self, sandbox: "Sandbox | SandboxView", part: str) -> None:
        ignore = self.task.left_out_of(part)
        await sandbox.upload_directory(self.task.folder / part, f"/{part}", ignore)

    async def _verify(self, sandbox: "SandboxView") -> tuple[dict[str, float], str]:
        """The rewards, and the end of what the verifier printed. Its exit code means nothing."""
        root, limit = self.task.verifier_is_root, self.task.config.verifier.timeout_sec
        await self._upload(sandbox, "tests")
        await _as_root(sandbox, "chmod +x /tests/test.sh" + (f" && {_ROOT_ONLY}" if root else ""))
        done = await sandbox.run_shell(
            _VERIFY, env=self.task.verifier_env, root=root, timeout=limit
        )
        log = await sandbox.run_shell("cat /logs/verifier/test-stdout.txt", root=True)
        output = mask(log.stdout)[-3000:]
        try:
            if done.timed_out:
                raise ValueError(f"did not finish within {limit:g} s (verifier.timeout_sec)")
            return await _read_rewards(sandbox), output
        except ValueError as problem:
            raise VerifierError(f"tests/test.sh {problem}.\n{output}".strip()) from None

    def _record(self, t: "EvalContext", rewards: dict[str, float], output: str) -> None:
        """`reward` decides alone if it is there, and otherwise each of them must reach 1."""
        verifier = Loc(file=project_relative(self.task.folder / "tests" / "test.sh"), line=1)
        ending = "\n".join(output.splitlines()[-_LINES_SHOWN:])
        for name, reward in rewards.items():
            detail = f"the verifier gave {reward:g}\n{ending}".strip() if reward < 1 else ""
            grade = partial(Grade, min(max(reward, 0.0), 1.0), detail, output)
            weight = (
                Weight("gate", 1) if name == "reward" or "reward" not in rewards else SCORE_ONLY
            )
            t._recorder.record(name, grade, weight, SourceLocation(verifier, name))


async def _as_root(sandbox: "Sandbox | SandboxView", script: str) -> None:
    done = await sandbox.run_shell(script, root=True, cwd="/")
    if done.exit_code:
        raise VerifierError(f"`{script}` failed in the task's container: {done.stderr}")


async def _until_healthy(sandbox: "Sandbox", check: Healthcheck) -> None:
    """As in Docker, a failure within the start period does not count."""
    counts_from = time.monotonic() + check.start_period_sec
    failures = 0
    while (await sandbox.run_shell(check.command, timeout=check.timeout_sec)).exit_code:
        starting = time.monotonic() < counts_from
        failures += not starting
        if failures == check.retries:
            raise SandboxError(f"The health check `{check.command}` failed {failures} times.")
        await asyncio.sleep(check.start_interval_sec if starting else check.interval_sec)


async def _read_rewards(sandbox: "SandboxView") -> dict[str, float]:
    for path in _REWARD_FILES:
        found = await sandbox.run_command("cat", [path], root=True)
        if found.exit_code == 0:
            return parse_rewards(path, found.stdout)
    raise ValueError(f"wrote neither {' nor '.join(_REWARD_FILES)}")


def parse_rewards(path: str, text: str) -> dict[str, float]:
    """Raises `ValueError` unless there is at least one, and each is a finite number."""
    with suppress(ValueError, TypeError, OverflowError, RecursionError):
        value = json.loads(text) if path.endswith(".json") else float(text)
        rewards = value if isinstance(value, dict) else {"reward": value}
        if rewards and all(math.isfinite(reward) for reward in rewards.values()):
            return {name: float(reward) for name, reward in rewards.items()}
    raise ValueError(f"wrote {clip(text, 200)!r} to {path}, where a finite number is needed")
