"""Putting hidden tests into a sandbox, running them, and fetching the evidence."""

import os
import re
import stat
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from evalyard.runtime.threads import in_thread
from evalyard.sandboxes.commands import CommandResult
from evalyard.sandboxes.diff.restoring import clear
from evalyard.sandboxes.grading.declarations import (
    Declarations,
    declared_in,
    with_first_statement,
)
from evalyard.sandboxes.grading.proof import TestRun
from evalyard.sandboxes.grading.reports import BadReport, read_probe, read_report
from evalyard.sandboxes.sandbox import Sandbox
from evalyard.sandboxes.tools import run_tool
from evalyard.sandboxes.uploads import Member, upload

STDOUT = "-"
_REPORT_LIMIT = 64 * 2**20
_SOURCE = (".py", ".js", ".mjs", ".cjs", ".ts", ".jsx", ".tsx", ".sh", ".go", ".rs", ".rb", ".java")
_LOAD_PROBE = (
    '(lambda _: exec(__import__("pathlib").Path({probe!a}).read_bytes(), _) or _["watch"])({{}})'
    "(globals(), {file!a}, {workdir!a}, {log!a})"
)
_USES_ASSERT = re.compile(rb"^\s*assert\b", re.MULTILINE)
# It is compiled with the file, so it goes wherever an option or an import hook takes the others.
_PLANTED_ASSERT = b"\n\ndef _planted_assert():\n    assert 1 == 2\n"
_NO_LINT = b"\n# ruff: noqa\n# flake8: noqa\n# mypy: ignore-errors\n# pylint: skip-file\n"

# Python prefers a compiled file to its source, and the diff sees neither those nor installed ones.
_SWEEP = r"""find "$@" \
  \( -path '*/site-packages/sitecustomize*' -o -path '*/site-packages/usercustomize*' \) \
  -prune -print0 -o \( -path '*/site-packages/*' -o -name node_modules -o -name .git \) -prune \
  -o -name __pycache__ -prune -exec chmod -R u+rwx {} \; -exec rm -rf {} + 2>/dev/null; :"""
_PRESENT = """cd "$1" || exit 0
exec xargs -0 sh -c 'for file; do [ ! -f "$file" ] || printf "%s\\0" "$file"; done' sh"""
_CONTENTS = """cd "$1" && xargs -0 cat 2>/dev/null; :"""
_EACH_REPORT = 'cd "$1" || exit 0; IFS=; for file in $2; do [ ! -f "$file" ] || {} || exit; done'
_REMOVE_REPORTS = _EACH_REPORT.format('rm -f -- "$file"')
_LIST_REPORTS = _EACH_REPORT.format("""printf '%s\\0' "$file" """)
# The hidden files stay, and a later command may import them.
_RETIRE_PROBE = """echo 'def watch(*_): pass' >"$1/probe.py"; :"""
_READ = f'cd "$1" && [ -f "$2" ] && head -c {_REPORT_LIMIT + 1} -- "$2"; :'


@dataclass(frozen=True)
class HiddenTests:
    """The hidden files, by their paths in the workdir, and how their results are learnt."""

    members: Sequence[Member]
    command: str
    """As text, to tell which tests it is meant to run."""
    report: str | Literal[False] | None = None
    """The path or glob of a report, `STDOUT`, or False to gather no evidence."""
    cwd: str | None = None

    @property
    def files(self) -> dict[str, bytes]:
        return {one.path: one.data for one in self.members if stat.S_ISREG(one.mode)}

    async def run(self, sandbox: Sandbox, start: Callable[[], Awaitable[CommandResult]]) -> TestRun:
        """Uploads the files in place of whatever is there, and calls `start` to run them."""
        folder = sandbox.temporary("")
        declared, sent = await in_thread(self._with_probe, sandbox.workdir, folder)
        await self._install(sandbox, sent, folder if declared.python_files else None)
        run = TestRun(await start(), sent.keys(), declared)
        if await _rewritten(sandbox, sent):
            run.tampering.append("the hidden tests were rewritten after they were uploaded")
        if declared.python_files:
            await run_tool(sandbox.machine, _RETIRE_PROBE, folder)
            try:
                run.probe = read_probe(await _read(sandbox, folder, "log"))
            except BadReport as problem:
                run.tampering.append(str(problem))
        if self.report:
            await self._read_reports(sandbox, self.report, run)
        return run

    def _with_probe(self, workdir: str, folder: str) -> tuple[Declarations, dict[str, bytes]]:
        files = self.files
        declared = Declarations() if self.report is False else declared_in(files, self.command)
        for path in declared.python_files:
            places = {"probe": f"{folder}/probe.py", "log": f"{folder}/log", "workdir": workdir}
            statement = _LOAD_PROBE.format(file=path, **places)
            ending = _PLANTED_ASSERT if _USES_ASSERT.search(files[path]) else b""
            files[path] = with_first_statement(files[path], statement) + ending + _NO_LINT
        return declared, files

    async def _install(
        self, sandbox: Sandbox, sent: Mapping[str, bytes], probe: str | None
    ) -> None:
        paths = [path for path, _, mode in self.members if not stat.S_ISDIR(mode)]
        await clear(sandbox, paths)
        members = [one._replace(content=sent.get(one.path, one.content)) for one in self.members]
        await sandbox.upload_members(members)
        if probe:
            await upload(sandbox.machine, [Member("probe.py", _probe()), Member("log")], probe)
        if self.report and self.report != STDOUT:
            where = sandbox.resolve(self.cwd)
            await run_tool(sandbox.machine, _REMOVE_REPORTS, where, self.report, root=True)

    async def _read_reports(self, sandbox: Sandbox, report: str, run: TestRun) -> None:
        run.reported = []
        name = "the command's output"
        try:
            if report == STDOUT:
                run.reported = await in_thread(read_report, run.result.stdout.encode())
                return
            where = sandbox.resolve(self.cwd)
            listed = await run_tool(sandbox.machine, _LIST_REPORTS, where, report, root=True)
            if not listed:
                run.report_problem = f"the command wrote no report at {report}"
            for name in os.fsdecode(listed).split("\0")[:-1]:
                run.reported += await in_thread(read_report, await _read(sandbox, where, name))
        except BadReport as problem:
            run.report_problem = f"{name} {problem}"


async def sweep(sandbox: Sandbox, spare: Callable[[str], bool]) -> list[str]:
    """Removes compiled files, and the start-up hooks in `site-packages`, whose paths it gives."""
    found = await run_tool(sandbox.machine, _SWEEP, sandbox.workdir, sandbox.home, root=True)
    hooks = [path for path in os.fsdecode(found).split("\0")[:-1] if not spare(path.lstrip("/"))]
    if hooks:
        await run_tool(sandbox.machine, 'rm -rf "$@"', *hooks, root=True)
    return hooks


@cache
def _probe() -> bytes:
    return Path(__file__).with_name("probe.py").read_bytes()


async def _rewritten(sandbox: Sandbox, sent: Mapping[str, bytes]) -> bool:
    """Whether a source file now has other content. The command may have moved one away."""
    machine, workdir = sandbox.machine, sandbox.workdir
    names = b"".join(os.fsencode(f"./{path}\0") for path in sent if path.endswith(_SOURCE))
    present = names and await run_tool(machine, _PRESENT, workdir, stdin=names, root=True)
    if not present:
        return False
    expected = b"".join(sent.get(path[2:], b"") for path in os.fsdecode(present).split("\0"))
    return await run_tool(machine, _CONTENTS, workdir, stdin=present, root=True) != expected


async def _read(sandbox: Sandbox, folder: str, name: str) -> bytes:
    content = await run_tool(sandbox.machine, _READ, folder, name, root=True)
    if len(content) > _REPORT_LIMIT:
        raise BadReport(f"holds over {_REPORT_LIMIT // 2**20} MiB of results")
    return content
