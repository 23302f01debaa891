"""Finds the commits that make tasks, by running a repository's tests with and without each."""

import asyncio
import os
import re
import time
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from evalyard.datasets.repo_task import TaskFiles, task_files
from evalyard.model.errors import AuthoringError, SandboxError, UsageError
from evalyard.runtime.secrets import clip
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.clones import GitError, git
from evalyard.sandboxes.grading.hidden_tests import HiddenTests
from evalyard.sandboxes.grading.names import is_test_path
from evalyard.sandboxes.grading.proof import BROKEN, TestRun
from evalyard.sandboxes.lifecycle.supply import Supply
from evalyard.sandboxes.uploads import members_of

_NOT_CODE = re.compile(
    r"^(docs?|\.github)/|\.(md|rst|adoc)$"
    r"|(^|/)(CHANGE|NEWS|HISTORY|AUTHORS|LICEN|README)[A-Z]*(\.txt)?$"
)
_LEAST_PATIENCE, _SLOWDOWN = 20, 3
_TRAILER = re.compile(r"^[\w-]+-by: .*\n?", re.IGNORECASE | re.MULTILINE)


class Commit(NamedTuple):
    id: str
    parents: list[str]
    date: str
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]


@dataclass
class Mined:
    """What became of a commit. It makes a task if it was not `passed_over`."""

    commit: Commit
    passed_over: str | None = None
    patch: str = ""
    test_patch: str = ""
    fail_to_pass: list[str] = field(default_factory=list)
    pass_to_pass: list[str] = field(default_factory=list)
    flaky: set[str] = field(default_factory=set)

    def drop(self, flaky: set[str]) -> None:
        """Leaves out these tests, and passes the commit over if it then fixes none."""
        self.flaky |= flaky & {*self.fail_to_pass, *self.pass_to_pass}
        self.fail_to_pass = [name for name in self.fail_to_pass if name not in flaky]
        self.pass_to_pass = [name for name in self.pass_to_pass if name not in flaky]
        if not self.fail_to_pass and not self.passed_over:
            self.passed_over = "the only tests that it makes pass are flaky"


class PassOver(Exception):
    """The commit makes no task, for the reason given."""


def last_commits(git_dir: Path, count: int) -> list[Commit]:
    """Newest first."""
    try:
        fields = "--format=%H%n%P%n%aI%n%B"
        log = git(git_dir, "log", "-z", f"-{count}", "--encoding=UTF-8", fields, "HEAD", "--")
    except GitError as error:
        raise UsageError(f"The history of {git_dir} cannot be read: {error}") from None
    records = (record.split("\n", 3) for record in log.decode(errors="replace").split("\0")[:-1])
    return [
        Commit(id, parents.split(), date, _TRAILER.sub("", message).strip())
        for id, parents, date, message in records
    ]


@dataclass(frozen=True)
class Miner:
    """Runs `command` in a new sandbox each time: `repeats` times with a commit, and without."""

    git_dir: Path
    supply: Supply
    command: str
    report: str | None
    repeats: int
    timeout: float

    async def each(self, commits: Sequence[Commit], at_once: int) -> AsyncGenerator[Mined, None]:
        """What became of each commit, as soon as that is known."""
        slots = asyncio.Semaphore(at_once)

        async def limited(commit: Commit) -> Mined:
            async with slots:
                return await self.mine(commit)

        tasks = [asyncio.create_task(limited(commit)) for commit in commits]
        try:
            for task in asyncio.as_completed(tasks):
                yield await task
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def mine(self, commit: Commit) -> Mined:
        mined = Mined(commit)
        try:
            mined.patch, mined.test_patch = await in_thread(self._patches, commit)
            patches = mined.patch, mined.test_patch
            files = await in_thread(task_files, self.git_dir, commit.parents[0], *patches)
            await self._sort_tests(files, mined)
        except (PassOver, AuthoringError, SandboxError) as reason:
            mined.passed_over = str(reason)
        return mined

    def _patches(self, commit: Commit) -> tuple[str, str]:
        """The commit's changes to everything but the tests, and to the tests."""
        if len(commit.parents) != 1:
            raise PassOver("it is a merge" if commit.parents else "it has no parent")
        diff = partial(git, self.git_dir, "--literal-pathspecs", "diff-tree", "-r")
        ends = commit.parents[0], commit.id
        paths = os.fsdecode(diff("--name-only", "-z", *ends)).split("\0")[:-1]
        tests = list(filter(is_test_path, paths))
        others = [path for path in paths if not is_test_path(path)]
        if not tests:
            raise PassOver("it changes no test")
        if all(map(_NOT_CODE.search, others)):
            raise PassOver("it changes no code")
        if not commit.message:
            raise PassOver("it has no message to make a prompt from")
        try:
            patch, test_patch = (diff("--binary", *ends, "--", *it) for it in (others, tests))
            return patch.decode(), test_patch.decode()
        except UnicodeDecodeError:
            raise PassOver("its patch is not UTF-8") from None

    async def _sort_tests(self, files: TaskFiles, mined: Mined) -> None:
        after: list[set[str]] = []
        before: list[set[str]] = []
        for _ in range(self.repeats):
            started = time.monotonic()
            after.append(_passing(_gradable(await self._run(files, self.timeout, fixed=True))))
            patience = max(_LEAST_PATIENCE, _SLOWDOWN * (time.monotonic() - started))
            unfixed = await self._run(files, min(patience, self.timeout), fixed=False)
            # A test that did not get its turn might have passed.
            if unfixed.result.timed_out:
                raise PassOver("without its fix, the tests hang or take far longer")
            before.append(_passing(unfixed))
            if not after[0] - before[0]:
                raise PassOver("no test goes from failing to passing")
        mined.fail_to_pass = sorted(set.union(*after) - set.intersection(*before))
        mined.pass_to_pass = sorted(set.union(*after) & set.intersection(*before))
        for runs in (after, before):
            mined.drop(set.union(*runs) - set.intersection(*runs))

    async def _run(self, files: TaskFiles, timeout: float, *, fixed: bool) -> TestRun:
        command = files.command(self.command)
        hidden = HiddenTests(members_of(files.tests), command, self.report)
        sandbox = await self.supply.take()
        try:
            await files.check_out(sandbox)
            if fixed:
                await files.apply_fix(sandbox)
            start = partial(sandbox.run_shell, command, timeout=timeout)
            return await hidden.run(sandbox, start)
        finally:
            await sandbox.stop()


def _passing(run: TestRun) -> set[str]:
    return {test.name for test in run.tests() if test.status == "passed"}


def _gradable(run: TestRun) -> TestRun:
    """Passes the commit over if `verify` would fail this run of the commit's own fix."""
    result, statuses = run.result, {test.status for test in run.tests()}
    last_line = clip((result.stderr.strip() or result.stdout.strip()).rpartition("\n")[2], 200)
    if result.timed_out:
        raise PassOver("its tests take longer than --timeout")
    if not run.can_be_proved() and not statuses:
        raise PassOver("nothing tells of each test's result: name the report with --report")
    if problem := next(iter(run.forgeries()), run.report_problem):
        raise PassOver(f"with its fix, {problem}")
    if "passed" not in statuses:
        cause = next((test.message for test in run.tests() if test.message), last_line)
        raise PassOver(f"no test passes even with its fix: {clip(cause, 200)}")
    if result.exit_code and statuses.isdisjoint(BROKEN):
        raise PassOver(f"with its fix, the command exits with {result.exit_code}: {last_line}")
    return run
