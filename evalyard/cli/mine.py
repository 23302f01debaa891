"""`evalyard mine`."""

import json
import os
import re
import sys
from collections import Counter
from contextlib import aclosing, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators

from evalyard.cli.options import JsonOption, ProjectOption
from evalyard.cli.stopping import run_until_stopped
from evalyard.datasets.mining import Commit, Mined, Miner, last_commits
from evalyard.datasets.repo_task import git_dir_of
from evalyard.datasets.rows import load_rows
from evalyard.model.errors import UsageError
from evalyard.project.discovery import experiment_files, load_experiment
from evalyard.project.loading import load_project
from evalyard.project.plan import Project
from evalyard.project.planning import new_run_id
from evalyard.project.selection import select_experiments
from evalyard.runtime.secrets import clip, mask
from evalyard.runtime.terminal import spelt_out
from evalyard.sandboxes.lifecycle.supply import Supply
from evalyard.sandboxes.network.offline import offline
from evalyard.sandboxes.protocol import Backend, describe
from evalyard.scoring.display import plural

_POSITIVE = Parameter(validator=validators.Number(gt=0))
_SET_UP_SECONDS = 120
_EVAL_FILE = '''"""Evals from the history of {name}. To change or drop one, edit its row."""

from evalyard.datasets import load_repo_tasks

tasks = load_repo_tasks("{rows}")
'''


def command(
    repo: Path,
    /,
    *,
    command: str,
    last: Annotated[int, _POSITIVE] = 100,
    experiment: str | None = None,
    report: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    repeats: Annotated[int, Parameter(validator=validators.Number(gte=2))] = 3,
    timeout: Annotated[float, _POSITIVE] = 300,
    max_concurrency: Annotated[int | None, _POSITIVE] = None,
    as_json: JsonOption = False,
    project: ProjectOption = None,
) -> int:
    """Turn a repository's history into evals.

    Parameters
    ----------
    repo
        The folder of a git clone.
    command
        Runs its tests. `{tests}` stands for the test files that a commit changes.
    last
        How many of the newest commits to look at.
    experiment
        The experiment whose sandbox runs the tests.
    report
        Where a runner other than pytest or unittest writes JUnit or TAP, or `-` for stdout.
    repeats
        How often the tests run with a commit and without it, to find flaky ones.
    timeout
        Seconds for one run of the tests.
    max_concurrency
        Commits at once. Default: one for each core.
    """
    repo = repo.expanduser().resolve()
    if (git_dir := git_dir_of(repo)) is None:
        raise UsageError(
            f"{repo} is not the top folder of a git clone. Clone the repository first."
        )
    if not command.strip():
        raise UsageError('--command is empty. Give one such as "python3 -m pytest".')
    with redirect_stdout(sys.stderr):  # Whatever the project's own code prints is not the report.
        loaded = load_project(project)
        backend = offline(_backend(loaded, experiment))
    output = TaskFile(loaded.root, repo, command, report)
    commits = last_commits(git_dir, last)
    found = [Mined(one, "it has a row already") for one in commits if output.has(one)]

    async def mine() -> None:
        at_once = max_concurrency or min(backend.default_limit, os.cpu_count() or 1)
        lifetime = timeout + _SET_UP_SECONDS
        async with Supply(
            backend, run_id=new_run_id(), store=loaded.store, lifetime=lifetime, notice=_say
        ) as supply:
            miner = Miner(git_dir, supply, command, report, repeats, timeout)
            wanted = [one for one in commits if not output.has(one)]
            async with aclosing(miner.each(wanted, at_once)) as outcomes:
                async for mined in outcomes:
                    found.append(mined)
                    _say(f"[{len(found)}/{len(commits)}] {_line(mined)}")

    try:
        run_until_stopped(mine())
    finally:  # After Ctrl-C too.
        _drop_flaky(found)
        found.sort(key=lambda mined: commits.index(mined.commit))
        output.add([mined for mined in found if not mined.passed_over])
    print(json.dumps(_as_json(found, output)) if as_json else _as_text(found, output))
    return 0 if output.known else 1


def _backend(project: Project, selector: str | None) -> Backend:
    files = experiment_files(project)
    ids = select_experiments(files, selector) if files or selector else []
    default = project.config.sandbox
    backends = {id: load_experiment(files[id]).sandbox or default for id in ids} or {"": default}
    distinct: dict[str, Backend] = {describe(it): it for it in backends.values() if it}
    if not distinct:
        raise UsageError(
            "The tests need a sandbox to run in. Add sandbox=local_sandbox() or docker_sandbox() "
            "to the experiment or to the config."
        )
    if len(distinct) > 1:
        names = ", ".join(id for id, backend in backends.items() if backend)
        raise UsageError(f"The experiments' sandboxes differ. Choose with --experiment: {names}.")
    return next(iter(distinct.values()))


def _drop_flaky(found: list[Mined]) -> None:
    """A test that was flaky at one commit is not trusted at another."""
    flaky = set[str]().union(*(mined.flaky for mined in found))
    for mined in found:
        if not mined.passed_over:
            mined.drop(flaky)
            if mined.passed_over:
                _say(_line(mined))


class TaskFile:
    """A repository's rows and their eval file. Neither is ever rewritten, so edits are kept."""

    def __init__(self, root: Path, repo: Path, command: str, report: str | None) -> None:
        folder = repo.parent if repo.name == ".git" else repo
        self.name = re.sub(r"\W+", "_", folder.name.removesuffix(".git")).strip("_") or "repo"
        self.rows_file = f"data/{self.name}.jsonl"
        self.eval_file = f"evals/{self.name}_eval.py"
        self._root = root
        self._shared = {"repo": os.path.relpath(repo, root), "test_command": command}
        if report:
            self._shared["test_report"] = report
        rows = load_rows(self.rows_file) if self._read(self.rows_file).strip() else []
        self.known = [str(row.get("instance_id", "")) for row in rows]
        source = self._read(self.eval_file)
        if source and self.rows_file.encode() not in source:
            raise UsageError(
                f"{self.eval_file} is there, and loads no {self.rows_file}. Rename it."
            )
        if "" in self.known:
            raise UsageError(f"{self.rows_file} is there, and holds other rows. Rename it.")

    def id_of(self, commit: Commit) -> str:
        return f"{self.name}-{commit.id[:10]}"

    def has(self, commit: Commit) -> bool:
        return self.id_of(commit) in self.known

    def add(self, tasks: list[Mined]) -> None:
        if tasks:
            old = self._read(self.rows_file)
            lines = [json.dumps(self._row(task), ensure_ascii=False) + "\n" for task in tasks]
            self._append(self.rows_file, "\n" * (old[-1:] not in b"\n") + "".join(lines))
            self.known += [self.id_of(task.commit) for task in tasks]
        if self.known and not self._read(self.eval_file):
            self._append(self.eval_file, _EVAL_FILE.format(name=self.name, rows=self.rows_file))

    def _row(self, task: Mined) -> dict[str, Any]:
        commit = task.commit
        return {
            "instance_id": self.id_of(commit),
            "problem_statement": commit.message,
            **self._shared,
            "base_commit": commit.parents[0],
            "environment_setup_commit": commit.parents[0],
            "created_at": commit.date,
            "version": "",
            "hints_text": "",
            "FAIL_TO_PASS": task.fail_to_pass,
            "PASS_TO_PASS": task.pass_to_pass,
            "patch": task.patch,
            "test_patch": task.test_patch,
        }

    def _read(self, file: str) -> bytes:
        return (self._root / file).read_bytes() if (self._root / file).exists() else b""

    def _append(self, file: str, text: str) -> None:
        (self._root / file).parent.mkdir(exist_ok=True)
        with (self._root / file).open("ab") as stream:
            stream.write(text.encode(errors="backslashreplace"))


def _say(text: str) -> None:
    print(spelt_out(mask(text)), file=sys.stderr)


def _line(mined: Mined) -> str:
    heading = f"{mined.commit.id[:10]} {clip(mined.commit.subject, 72)}"
    if mined.passed_over:
        return f"{heading}: passed over, {mined.passed_over}"
    flaky = f", {len(mined.flaky)} dropped as flaky" if mined.flaky else ""
    fixed = plural(len(mined.fail_to_pass), "test")
    return f"{heading}: {fixed} to fix, {len(mined.pass_to_pass)} to keep passing{flaky}"


def _as_json(found: list[Mined], output: TaskFile) -> dict[str, Any]:
    return {
        "rows_file": output.rows_file,
        "eval_file": output.eval_file,
        "mined": [output.id_of(one.commit) for one in found if not one.passed_over],
        "passed_over": {one.commit.id: mask(one.passed_over) for one in found if one.passed_over},
        "flaky": sorted(set[str]().union(*(one.flaky for one in found))),
    }


def _as_text(found: list[Mined], output: TaskFile) -> str:
    reasons = Counter(one.passed_over.partition(":")[0] for one in found if one.passed_over)
    made = plural(len(found) - reasons.total(), "eval")
    lines = [f"{made} from {plural(len(found), 'commit')}."]
    lines += [f"{count:>5} passed over: {reason}" for reason, count in reasons.most_common()]
    if output.known:
        lines.append(f"The rows are in {output.rows_file}, which {output.eval_file} loads.")
        lines.append("Read each problem_statement, then run `evalyard check`.")
    return "\n".join(map(spelt_out, lines))
