"""One task in SWE-bench's format: its row, its files, and the command that tests it."""

import json
import shlex
import stat
import tempfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from evalyard.model.errors import AuthoringError
from evalyard.runtime.inputs import tracking
from evalyard.sandboxes.clones import GitError, copy_history, git
from evalyard.sandboxes.diff.restoring import clear
from evalyard.sandboxes.globs import globs
from evalyard.sandboxes.grading.names import file_of, is_test_path
from evalyard.sandboxes.sandbox import Sandbox
from evalyard.sandboxes.uploads import Member, read_folder

DEFAULT_COMMAND = "python3 -m pytest {tests}"
# The checkout comes before any copy of the package that is installed in the sandbox.
_IMPORT_FROM = 'export PYTHONPATH="{}${{PYTHONPATH:+:$PYTHONPATH}}"; '


def _as_list(value: Any) -> Any:
    """SWE-bench stores each list as JSON text."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return []
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except ValueError:
        raise ValueError('Give a list of tests, as in ["tests/test_a.py::test_b"]') from None


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("It cannot be blank")
    return text.strip()


Names = Annotated[list[str], BeforeValidator(_as_list)]
Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
Required = Annotated[str, AfterValidator(_not_blank)]


class RepoTask(BaseModel):
    """A row. The last two columns are Evalyard's own, and other columns are passed over."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    instance_id: Required
    repo: Required
    base_commit: Required
    problem_statement: Required
    FAIL_TO_PASS: Annotated[Names, Field(min_length=1)]
    PASS_TO_PASS: Names = []
    patch: Text = ""
    test_patch: Text = ""
    test_command: Text = ""
    test_report: Text = ""


@dataclass(frozen=True)
class TaskFiles:
    """The repository at a task's base commit, and what its two patches make of it."""

    start: list[Member]
    """The checkout, with a `.git` that ends at the base commit."""
    tests: dict[str, bytes]
    """Every test file, as it is after the test patch."""
    changed_tests: list[str]
    fix: list[Member]
    removed: list[str]
    """The files that the fix deletes."""

    async def check_out(self, sandbox: Sandbox) -> None:
        await sandbox.run_shell("rm -rf .git")  # An image's own clone may hold later commits.
        await sandbox.upload_members(self.start)

    async def apply_fix(self, sandbox: Sandbox) -> None:
        await clear(sandbox, [*self.removed, *(member.path for member in self.fix)])
        await sandbox.upload_members(self.fix)

    def command(self, template: str, names: list[str] | None = None) -> str:
        """`{tests}` stands for the files of the named tests, or else for the changed test files."""
        files = dict.fromkeys(file for file in map(file_of, names or ()) if file in self.tests)
        chosen = [file for file in files if file] or _runnable(self.changed_tests)
        words = (f"./{file}" if file.startswith("-") else file for file in chosen)
        paths = {member.path for member in self.start}
        src_layout = "src" in paths and "src/__init__.py" not in paths
        prefix = _IMPORT_FROM.format("$PWD/src:$PWD" if src_layout else "$PWD")
        return prefix + template.replace("{tests}", shlex.join(words))


def _runnable(paths: list[str]) -> list[str]:
    """The test files among these, without their helpers and data."""
    names = {path: path.rpartition("/")[2] for path in paths}
    found = [path for path, name in names.items() if is_test_path(name)]
    return [path for path in found if names[path] != "conftest.py"]


def git_dir_of(repository: Path) -> Path | None:
    """That of a clone or of a bare repository."""
    if (repository / ".git").exists():
        return repository / ".git"
    return repository if (repository / "objects").is_dir() else None


@lru_cache(maxsize=4)
def task_files(git_dir: Path, base_commit: str, patch: str, test_patch: str) -> TaskFiles:
    """Raises `AuthoringError` if the commit is not there or a patch does not apply."""
    wanted = ("--quiet", "--verify", "--end-of-options", f"{base_commit}^{{commit}}")
    commit = git(git_dir, "rev-parse", *wanted, check=False).decode().strip()
    if not commit:
        raise AuthoringError(f"{git_dir} has no commit {base_commit}. Fetch its whole history.")
    # The scratch folder is no input of the attempt that happens to read it.
    with tempfile.TemporaryDirectory() as scratch, tracking():
        folder = Path(scratch)
        copy_history(git_dir, folder / ".git", commit, "refs/heads/main")
        git(folder / ".git", "read-tree", "--reset", "-u", "HEAD")
        start = read_folder(folder, globs(), (), later_history=True)
        base = _patched(folder, "", "base_commit")
        with_tests = _patched(folder, test_patch, "test_patch")
        fixed = _patched(folder, patch, "patch")
    changed_tests = [path for path, member in with_tests.items() if base.get(path) != member]
    fix = [member for path, member in fixed.items() if with_tests.get(path) != member]
    tests = {
        path: member.data
        for path, member in with_tests.items()
        if stat.S_ISREG(member.mode)
        and (path in changed_tests or (is_test_path(path) and fixed.get(path) == member))
    }
    return TaskFiles(start, tests, changed_tests, fix, sorted(with_tests.keys() - fixed.keys()))


def _patched(folder: Path, patch: str, column: str) -> dict[str, Member]:
    """Applies the patch, and gives the files that are there then."""
    if patch.strip():
        # The blank line that ends a binary patch is easily lost when a row is edited.
        text = patch + "\n" * (2 if "GIT binary patch" in patch else not patch.endswith("\n"))
        try:
            git(folder / ".git", "apply", "--whitespace=nowarn", "-", stdin=text.encode())
        except GitError as error:
            raise AuthoringError(f"The task's {column} does not apply: {error}") from None
    members = read_folder(folder, globs("/.git"), ())
    return {member.path: member for member in members if not stat.S_ISDIR(member.mode)}
