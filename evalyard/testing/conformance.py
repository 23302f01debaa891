"""What every sandbox backend must do, as pytest tests. It needs pytest-asyncio."""

import asyncio
import os
import random
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress

import pytest
import pytest_asyncio

from evalyard.model.errors import AuthoringError
from evalyard.sandboxes import processes
from evalyard.sandboxes.diff.changes import Changes
from evalyard.sandboxes.lifecycle import cleanup
from evalyard.sandboxes.lifecycle.supply import Supply
from evalyard.sandboxes.output import OUTPUT_LIMIT
from evalyard.sandboxes.protocol import Backend, Listing
from evalyard.sandboxes.sandbox import Sandbox

_ODD_NAMES = ("a b", "new\nline", "café", "-rf", 'it\'s "$HOME" *', "back\\nslash", "a/b/c")


def _supply(backend: Backend, run_id: str = "conformance") -> Supply:
    return Supply(backend, run_id=run_id, store=os.devnull, lifetime=300)


async def _sleepers(sandbox: Sandbox) -> set[str]:
    everything = await processes.running(sandbox.machine, root=False)
    return {one.command for one in everything if one.command.startswith("sleep 9")}


async def _until_asleep(sandbox: Sandbox, *commands: str) -> None:
    async with asyncio.timeout(60):
        while not await _sleepers(sandbox) >= set(commands):
            await asyncio.sleep(0.05)


@pytest.mark.asyncio
class SandboxConformance:
    """Subclass it as `TestSomething`, and give the class a fixture named `backend`."""

    @pytest_asyncio.fixture
    async def sandbox(self, backend: Backend) -> AsyncIterator[Sandbox]:
        """A fixture that gives each test a new sandbox from the `backend`."""
        async with _supply(backend) as supply:
            yield await supply.take()

    async def test_files(self, sandbox: Sandbox) -> None:
        files = {name: name.encode() + bytes(range(256)) for name in _ODD_NAMES}
        files |= {"empty": b"", "large": random.Random(0).randbytes(6 * 2**20)}
        await sandbox.write_files(files)
        for name, content in files.items():
            assert await sandbox.download_file(name) == content, name
        await sandbox.upload_file(outside := sandbox.temporary("/deep/text"), "é\r\n")
        assert await sandbox.read_file(outside) == "é\r\n"
        assert await sandbox.file_exists("a/b/c")
        assert not await sandbox.file_exists("a/b")
        with pytest.raises(FileNotFoundError):
            await sandbox.read_file("missing")
        owned = await sandbox.run_shell("test -O a -a -O a/b/c && rm -r a")
        assert owned.exit_code == 0, "uploads and their folders must belong to the sandbox user"

    async def test_commands(self, sandbox: Sandbox) -> None:
        done = await sandbox.run_shell("printf out; printf err >&2; exit 7")
        assert (done.stdout, done.stderr, done.exit_code, done.timed_out) == (
            "out",
            "err",
            7,
            False,
        )
        done = await sandbox.run_command("printf", ["%s|", "", *_ODD_NAMES])
        assert done.stdout.split("|") == ["", *_ODD_NAMES, ""]
        assert (await sandbox.run_command("no-such-program")).exit_code == 127
        assert (await sandbox.run_shell("kill -9 $$")).exit_code == 137
        assert (await sandbox.run_command("cat", stdin="in\n")).stdout == "in\n"
        assert (await sandbox.run_command("cat")).stdout == ""
        many = await asyncio.gather(*(sandbox.run_command("echo", [n]) for n in "012"))
        assert [done.stdout for done in many] == ["0\n", "1\n", "2\n"]

    async def test_env_cwd_and_root(self, sandbox: Sandbox) -> None:
        value = "two\nlines 'and' $HOME"
        script = 'mkdir sub; printf %s "$GIVEN"; touch ~/file'
        done = await sandbox.run_shell(script, env={"GIVEN": value})
        assert (done.stdout, done.exit_code) == (value, 0)
        done = await sandbox.run_shell('echo "$GIVEN$PYTEST_CURRENT_TEST"')
        assert done.stdout == "\n", "neither an earlier command's variables nor the host's"
        assert (await sandbox.run_command("pwd")).stdout == f"{sandbox.workdir}\n"
        assert (await sandbox.run_command("pwd", cwd="sub")).stdout == f"{sandbox.workdir}/sub\n"
        assert (await sandbox.run_command("pwd", cwd="missing")).exit_code != 0
        if sandbox.machine.layout.has_root:
            assert (await sandbox.run_command("id", ["-u"], root=True)).stdout == "0\n"
        else:
            with pytest.raises(AuthoringError):
                await sandbox.run_command("id", root=True)

    async def test_large_and_invalid_output(self, sandbox: Sandbox) -> None:
        assert (await sandbox.run_shell(r"printf 'a\377b'")).stdout == "a\ufffdb"
        done = await sandbox.run_shell(f"echo head; yes | head -c {OUTPUT_LIMIT}; echo tail")
        assert done.truncated
        assert (done.stdout[:5], done.stdout[-5:]) == ("head\n", "tail\n")
        assert "[... 10 bytes truncated ...]" in done.stdout[OUTPUT_LIMIT // 2 :][:100]

    async def test_a_background_child_lives_and_a_stopped_command_dies(
        self, sandbox: Sandbox
    ) -> None:
        assert (await sandbox.run_shell("sleep 900 & echo started")).stdout == "started\n"
        family = "trap '' TERM INT; (setsid sleep 901 &); env -i sleep 902 & sleep 903"
        running = asyncio.create_task(sandbox.run_shell(family))
        await _until_asleep(sandbox, "sleep 900", "sleep 901", "sleep 902", "sleep 903")
        running.cancel()
        with suppress(asyncio.CancelledError):
            await running
        assert await _sleepers(sandbox) == {"sleep 900"}
        done = await sandbox.run_shell(family, timeout=0.3)
        assert done.timed_out
        assert done.exit_code != 0
        assert await _sleepers(sandbox) == {"sleep 900"}

    async def test_the_diff(self, sandbox: Sandbox) -> None:
        await sandbox.write_files({"same": "1", "edited": "1", "gone": "1"})
        changes = Changes(sandbox)
        async with changes.during_send():
            await sandbox.run_shell("printf 2 >edited; mv gone 'new\nname'")
        kinds = {path: edit.kind for path, edit in changes.net().items()}
        assert kinds == {"edited": "modified", "gone": "deleted", "new\nname": "added"}

    async def test_cancelling_its_creation_leaves_nothing(self, backend: Backend) -> None:
        run_id = secrets.token_hex(8)

        async def left() -> list[str]:
            found = await cleanup.survey(backend) if isinstance(backend, Listing) else []
            return [one.state for one in found if one.run_id == run_id]

        async with _supply(backend, run_id) as supply:
            taking = asyncio.create_task(supply.take())
            await asyncio.sleep(0.005)
            taking.cancel()
            await asyncio.wait([taking])
            sandbox = await supply.take()
            assert (await sandbox.run_command("ls", ["-A"])).stdout == ""
            assert "live" in await left() or not isinstance(backend, Listing)
        assert await left() == []
