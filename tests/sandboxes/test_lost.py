"""A sandbox that fails under an attempt, and processes whose variables are hidden."""

import asyncio
import os
import shutil
from contextlib import suppress

import psutil
import pytest

from evalyard.runtime import secrets
from evalyard.sandboxes import local_sandbox
from evalyard.sandboxes.lifecycle.health import why_lost
from evalyard.sandboxes.lifecycle.supply import Supply


def supply(backend):
    return Supply(backend, run_id="test", store=os.devnull, lifetime=300)


async def test_a_sandbox_that_is_removed_under_a_command_is_lost(kind, backend, sandbox):
    assert (await sandbox.run_shell("kill -9 $$")).exit_code == 137
    assert await why_lost(sandbox) is None
    started = asyncio.Event()
    running = sandbox.run_shell("echo; sleep 600", on_output=lambda _: started.set())
    running = asyncio.create_task(running)
    await started.wait()
    await backend.destroy(sandbox.sandbox_id)
    with suppress(Exception):
        await running
    assert "The sandbox was lost" in await why_lost(sandbox)


async def test_a_sandbox_that_its_user_stopped_is_not_lost(sandbox):
    await sandbox.stop()
    assert await why_lost(sandbox) is None


async def test_a_local_sandbox_whose_folder_is_cleaned_away_is_lost():
    async with supply(local_sandbox(isolated=False)) as source:
        sandbox = await source.take()
        shutil.rmtree(os.path.dirname(sandbox.workdir))
        assert "has been removed" in await why_lost(sandbox)


@pytest.mark.parametrize("hidden_by", ["an error", "silence"])
async def test_a_command_is_killed_by_its_group_where_variables_are_hidden(monkeypatch, hidden_by):
    def environ(process):
        if hidden_by == "an error":
            raise psutil.AccessDenied(process.pid)
        return {}

    def is_alive(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        return False

    monkeypatch.setattr(psutil.Process, "environ", environ)
    async with supply(local_sandbox(isolated=False)) as source:
        sandbox = await source.take()
        server = (await sandbox.run_shell("sleep 600 & echo $!")).stdout
        script = "(sleep 600 & echo $!); echo $$; sleep 600"
        result = await sandbox.run_shell(script, timeout=1.5)
        assert result.timed_out
        assert not any(map(is_alive, result.stdout.split()))
        assert is_alive(server)
    assert not is_alive(server)


async def test_credentials_that_a_sandbox_is_given_are_masked(monkeypatch):
    monkeypatch.setattr(secrets, "_known", set())
    backend = local_sandbox(isolated=False, env={"VAULT_TOKEN": "hvs.0123456789abcdef"})
    async with supply(backend) as source:
        sandbox = await source.take()
        result = await sandbox.run_shell("echo $VAULT_TOKEN $DB_PASS", env={"DB_PASS": "hunter2"})
    assert secrets.mask(result.stdout) == "[masked] [masked]\n"
