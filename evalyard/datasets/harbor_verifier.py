"""Runs a Harbor task's `tests/test.sh`, and reads what it leaves."""

import json
import math
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalyard.datasets.harbor_artifacts import Collected, become, take
from evalyard.datasets.harbor_config import ArtifactTable
from evalyard.datasets.harbor_task import Step, ignored_in
from evalyard.model.evidence import HiddenTest, HiddenTestStatus
from evalyard.runtime.secrets import clip, mask
from evalyard.sandboxes.tools import run_tool
from evalyard.sandboxes.uploads import Member

if TYPE_CHECKING:
    from evalyard.sandboxes.sandbox import Sandbox

OPEN_LOGS = "for it in agent verifier artifacts; do mkdir -p /logs/$it; chmod 777 /logs/$it; done"
_LOGS = "/logs/verifier"
# A folder may be a volume, which cannot be removed. It is closed first, or what the agent left
# running could refill it meanwhile.
EMPTY = 'for it; do [ -L "$it" ] || chmod 755 "$it"; rm -rf "$it"; done 2>/dev/null; :'
# What an agent of another user left running can then write neither the tests nor a reward.
_CLOSE = f'chown -hR "$1" /tests {_LOGS} && chmod 755 /tests {_LOGS}; rm -rf {_LOGS}/*; :'
# The rewards are read by the same shell, so that next to no time is left for replacing them.
_RUN = f"""(/tests/test.sh) > {_LOGS}/test-stdout.txt 2>&1; cd {_LOGS} || exit
for it in reward.json reward.txt; do [ -f $it ] && printf '%s\\0%s\\0' $it "$(<$it)"; done
[ reward.txt -nt reward.json ] && printf txt-is-newer"""
_CONTROL = f"#!/bin/sh\necho 0 > {_LOGS}/reward.txt\nsleep 1\n".encode()
_STATUSES: dict[Any, HiddenTestStatus] = {"passed": "passed", "failed": "failed"}
_STATUSES |= dict.fromkeys(["skipped", "pending"], "skipped")


@dataclass
class Verification:
    """It has rewards, or a `problem`, or the agent's `tampering`."""

    rewards: dict[str, float] = field(default_factory=dict)
    problem: str | None = None
    tampering: str | None = None
    output: str = ""
    logs: Sequence[Collected] = ()
    tests: tuple[HiddenTest, ...] = ()


def passes(rewards: dict[str, float]) -> bool:
    return all(rewards[name] >= 1 for name in deciding(rewards))


def deciding(rewards: dict[str, float]) -> list[str]:
    """`reward` decides alone if it is there, and otherwise each of them must reach 1."""
    return ["reward"] if "reward" in rewards else list(rewards)


async def read_folders(sandbox: "Sandbox", folders: Sequence[Path]) -> list[Member]:
    """As Harbor uploads them, with a later folder's files in place of an earlier one's."""
    members = {}
    for folder in folders:
        for member in await sandbox.read_local(folder, ignored_in(folder), later_history=True):
            members[member.path] = member
    return list(members.values())


class VerifierRun:
    """A step's verifier. `watched` says that processes of the agent's are still running."""

    def __init__(self, sandbox: "Sandbox", step: Step, *, watched: bool) -> None:
        self._sandbox = sandbox
        self._verifier = step.verifier
        self._has_own_user = step.verifier.user != step.user
        self._watched = watched

    async def verify(self) -> Verification:
        await become(self._sandbox.machine, self._verifier.user)
        tests = await read_folders(self._sandbox, self._verifier.tests)
        if self._watched and (tampering := await self._control(tests)):
            return Verification(tampering=tampering)
        found = Verification()
        try:
            found.rewards = self._rewards(*await self._run(tests, self._verifier.timeout))
        except ValueError as problem:
            found.problem = str(problem)
        found.logs = [logs := await take(self._sandbox.machine, ArtifactTable(source=_LOGS))]
        files = {member.path: member.data for member in logs.members}
        found.output = mask(files.get("test-stdout.txt", b"").decode(errors="replace"))[-3000:]
        found.tests = parse_ctrf(files.get("ctrf.json", b""))
        if self._watched and (found.problem or passes(found.rewards)):
            found.tampering = await self._control(tests)
        return found

    async def _control(self, tests: Sequence[Member]) -> str | None:
        """Runs a verifier that must give 0. Anything else is the work of the agent's processes."""
        others = [member for member in tests if member.path != "test.sh"]
        files, _ = await self._run(
            [*others, Member("test.sh", _CONTROL, stat.S_IFREG | 0o755)], None
        )
        if files != {"reward.txt": "0"}:
            return f"a process that the agent left running changed the reward in {_LOGS}"
        if await run_tool(self._sandbox.machine, "cat /tests/test.sh; :", root=True) != _CONTROL:
            return "a process that the agent left running changed /tests/test.sh"
        return None

    async def _run(
        self, tests: Sequence[Member], timeout: float | None
    ) -> tuple[dict[str, str], bool]:
        """The reward files' text, and whether reward.txt was written last. No exit code counts."""
        sandbox, machine = self._sandbox, self._sandbox.machine
        await run_tool(machine, f"{EMPTY}; {OPEN_LOGS}", _LOGS, root=True)
        if tests:
            await sandbox.upload_members(tests, "/tests")
        await run_tool(machine, "chmod +x /tests/test.sh; :", root=True)
        if self._watched and self._has_own_user:
            owner = await run_tool(machine, 'printf %s "$(id -u):$(id -g)"')
            await run_tool(machine, _CLOSE, owner.decode(), root=True)
        done = await sandbox.run_shell(_RUN, env=self._verifier.env, timeout=timeout)
        if done.timed_out:
            raise ValueError(f"did not finish within {timeout:g} s (verifier.timeout_sec)")
        *fields, order = done.stdout.split("\0")
        return dict(zip(fields[::2], fields[1::2], strict=False)), bool(order)

    def _rewards(self, files: dict[str, str], txt_is_newer: bool) -> dict[str, float]:
        if not files:
            raise ValueError(f"wrote neither {_LOGS}/reward.json nor {_LOGS}/reward.txt")
        # reward.json comes first in Harbor, so one that was slipped in early would decide.
        if self._watched and txt_is_newer:
            with suppress(ValueError, KeyError):
                if not passes(last := parse_rewards("reward.txt", files["reward.txt"])):
                    return last
        name, text = next(iter(files.items()))
        return parse_rewards(f"{_LOGS}/{name}", text)


def parse_rewards(path: str, text: str) -> dict[str, float]:
    """Raises `ValueError` unless there is at least one, and each is a finite number."""
    with suppress(ValueError, TypeError, OverflowError, RecursionError):
        value = json.loads(text) if path.endswith(".json") else float(text)
        rewards = value if isinstance(value, dict) else {"reward": value}
        if rewards and all(math.isfinite(reward) for reward in rewards.values()):
            return {name: float(reward) for name, reward in rewards.items()}
    raise ValueError(f"wrote {clip(text, 200)!r} to {path}, where a finite number is needed")


def parse_ctrf(report: bytes) -> tuple[HiddenTest, ...]:
    """The tests in a CTRF report. Only the reward decides, so one that is broken lists none."""
    with suppress(ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return tuple(
            HiddenTest(
                name=clip(test["name"], 1000),
                status=_STATUSES.get(test["status"], "errored"),
                required=False,
                duration_s=test["duration"] / 1000 if "duration" in test else None,
                message=clip(test.get("message") or "", 1000),
            )
            for test in json.loads(report)["results"]["tests"]
        )
    return ()
