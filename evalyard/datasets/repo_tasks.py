"""Turns a file of tasks in SWE-bench's format into evals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from evalyard.adapters.context import AgentContext
from evalyard.authoring.definitions import Eval
from evalyard.authoring.locations import SourceLocation
from evalyard.authoring.verify_request import VerifyRequest
from evalyard.datasets.files import StrPath
from evalyard.datasets.repo_task import DEFAULT_COMMAND, RepoTask, TaskFiles, git_dir_of, task_files
from evalyard.datasets.rows import load_rows
from evalyard.model.checking import build
from evalyard.model.errors import AuthoringError, UsageError
from evalyard.model.events import Loc
from evalyard.model.turn import TurnInput
from evalyard.runtime.digest import digest
from evalyard.runtime.inputs import tracking
from evalyard.runtime.root import project_relative, project_root
from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.commands import CommandOptions
from evalyard.sandboxes.protocol import Backend
from evalyard.sandboxes.sandbox import Sandbox

if TYPE_CHECKING:
    from evalyard.authoring.context import EvalContext

PROMPT = "Make this change to the repository in your working directory.\n\n{problem_statement}"
_TEST_TIMEOUT = 300.0


def load_repo_tasks(
    path: StrPath,
    *,
    repos: StrPath | Mapping[str, StrPath] | None = None,
    command: str | None = None,
    report: str | None = None,
    prompt: str = PROMPT,
    sandbox: Backend | Callable[[RepoTask], Backend] | None = None,
    network: bool = False,
    fresh: bool = False,
    timeout: float | None = None,
    test_timeout: float = _TEST_TIMEOUT,
) -> dict[str, Eval]:
    """An eval for each row, by its `instance_id`. Assign it to a name in an eval file.

    Args:
        path: A file in SWE-bench's columns, in any format that `load_rows` reads.
        repos: The folder that holds the clones, or the clone for each value of `repo`. By
            default `repo` is itself a path. Paths start at the project root.
        command: Runs the tests, in place of each row's `test_command`. `{tests}` stands for the
            test files.
        report: Where a runner other than pytest or unittest writes JUnit or TAP.
        prompt: What the agent is told. `{problem_statement}` stands for the row's.
        sandbox: A backend in place of the experiment's, or a function from a row to one.
        network: Leaves the sandbox its network, where the agent may find the fix.
        fresh: Grades the agent's diff in a new sandbox.
        timeout: Seconds for each attempt.
        test_timeout: Seconds for the tests.
    """
    if "{problem_statement}" not in prompt:
        raise UsageError("load_repo_tasks: prompt= needs {problem_statement} in it.")
    # Each eval holds its own row's digest, so that editing one row leaves the others unchanged.
    with tracking():
        rows = load_rows(path, RepoTask)
    if not rows:
        raise UsageError(f"{path} holds no task.")
    file = project_relative(project_root() / path)
    evals: dict[str, Eval] = {}
    for number, row in enumerate(rows, 1):
        if row.instance_id in evals:
            raise UsageError(f"{path}: the instance_id {row.instance_id!r} occurs twice.")
        overrides = {"test_command": command, "test_report": report}
        task = row.model_copy(update={name: it for name, it in overrides.items() if it})
        place = Loc(file=file, line=number if file.endswith(".jsonl") else 1)
        trial = RepoTrial(task, place, repos, prompt, fresh, test_timeout)
        fields = {
            "setup": trial.setup,
            "test": trial.test,
            "solution": trial.solve if task.patch.strip() else None,
            "description": task.problem_statement.strip().partition("\n")[0],
            "metadata": {"repo": task.repo, "task_digest": digest(task.model_dump_json())},
            "sandbox": sandbox(task) if callable(sandbox) else sandbox,
            "offline": not network,
            "timeout": timeout,
        }
        evals[task.instance_id] = build(Eval, "load_repo_tasks", fields)
    return evals


@dataclass(frozen=True)
class RepoTrial:
    """A task's `setup`, `test` and `solution`, with the arguments of `load_repo_tasks`."""

    task: RepoTask
    row: Loc
    repos: StrPath | Mapping[str, StrPath] | None
    prompt: str
    fresh: bool
    test_timeout: float

    async def setup(self, sandbox: Sandbox | None) -> None:
        if sandbox is None:
            raise AuthoringError(
                "A repository's task is done in a sandbox, and this agent is remote. "
                "Use a coding agent, or one made with define_sandbox_agent."
            )
        await (await self._files()).check_out(sandbox)

    async def test(self, t: "EvalContext") -> None:
        task, files = self.task, await self._files()
        await t.send(self.prompt.replace("{problem_statement}", task.problem_statement))
        names = task.FAIL_TO_PASS + task.PASS_TO_PASS
        command = files.command(task.test_command or DEFAULT_COMMAND, names)
        report = task.test_report or None
        options: CommandOptions = {"timeout": self.test_timeout}
        request = VerifyRequest(command, report, names, (), self.fresh, False, (), options)
        # A failure then points to the row, where the public call would point to this line.
        await t.sandbox._verify(files.tests, request, SourceLocation(self.row, task.instance_id))

    async def solve(self, input: TurnInput, ctx: AgentContext) -> str:
        await (await self._files()).apply_fix(ctx.sandbox)
        return "Applied the task's patch."

    async def _files(self) -> TaskFiles:
        task = self.task
        return await in_thread(
            task_files, self._clone(), task.base_commit, task.patch, task.test_patch
        )

    def _clone(self) -> Path:
        repo, repos = self.task.repo, self.repos
        if isinstance(repos, Mapping):
            places = [Path(repos.get(repo, repo))]
        elif repos is not None:
            names = dict.fromkeys((repo, repo.replace("/", "__"), repo.rpartition("/")[2]))
            places = [Path(repos, name) for name in names]
        else:
            places = [Path(repo)]
        for place in places:
            if git_dir := git_dir_of(project_root() / place.expanduser()):
                return git_dir
        raise AuthoringError(
            f"There is no clone of {repo} at {' or '.join(map(str, places))}. Clone it there, or "
            "say where it is with load_repo_tasks(repos=...)."
        )
