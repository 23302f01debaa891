"""What the conformance suite cannot see: what each provider is asked for."""

import asyncio
import base64
import sys
import time
from itertools import pairwise
from uuid import uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalyard.model.errors import SandboxError, UsageError
from evalyard.model.settings import Installation
from evalyard.sandboxes.backends import hosted
from evalyard.sandboxes.backends.hosted_machine import Declared, _Base64Lines
from evalyard.sandboxes.lifecycle import cleanup
from evalyard.sandboxes.lifecycle.supply import Supply
from evalyard.sandboxes.protocol import describe


@pytest.fixture
def supply(tmp_path):
    def supply(backend, **options):
        return Supply(backend, run_id="run-1", store=str(tmp_path), lifetime=400, **options)

    return supply


async def test_a_machine_is_ordered_for_its_attempt_and_destroyed(provider, supply):
    backend = provider.make(network=False, cpus=2, memory_mb=4096, env={"COLOUR": "grey"})
    async with supply(backend) as source:
        sandbox = await source.take(warm_next=True)
        script = "id -u; echo $COLOUR; grep -c 'NoNewPrivs:.1' /proc/self/status"
        assert (await sandbox.run_shell(script)).stdout.split() == ["1000", "grey", "1"]
        assert sandbox.home == ("/home/sandbox" if provider.name == "modal" else "/home/agent")
    trial, rented = provider.cloud.history
    assert rented.id == sandbox.sandbox_id
    assert rented.seconds == trial.seconds == 400
    assert rented.command_limits == {rented.seconds}
    assert (rented.network, rented.resources) == (False, (2, 4096))
    assert rented.labels["evalyard.run"] == "run-1"
    assert not provider.cloud.running


async def test_a_kept_machine_is_listed_until_it_is_destroyed(provider, supply):
    backend = provider.make()
    async with supply(backend) as source:
        kept, live = await source.take(), await source.take()
        assert kept.sandbox_id in await kept.keep()
        found = {one.id: one.state for one in await cleanup.survey(backend)}
        assert found == {kept.sandbox_id: "kept", live.sandbox_id: "live"}
        assert await backend.find({"evalyard.run": "run-1", "evalyard.id": "another"}) == {}
    assert list(provider.cloud.running) == [kept.sandbox_id]
    for _ in range(2):
        await backend.destroy(kept.sandbox_id)
    assert not provider.cloud.running


async def test_a_machine_that_ends_while_modal_lists_them_is_left_out(
    providers, supply, monkeypatch
):
    """Modal gives each machine's labels in a call of its own."""
    modal = providers["modal"]
    backend = modal.make()
    async with supply(backend) as source:
        ended, live = await source.take(), await source.take()
        listed = modal.cloud.find({})
        await backend.destroy(ended.sandbox_id)
        with monkeypatch.context() as patch:
            patch.setattr(modal.cloud, "find", lambda labels: listed)
            assert [one.id for one in await cleanup.survey(backend)] == [live.sandbox_id]


async def test_preparation_is_saved_once_and_holds_no_credential(provider, supply):
    prepare = [f'echo "made[$API_KEY]" > /etc/prepared # {uuid4()}']
    backend = provider.make(prepare=prepare, env={"API_KEY": "private"}, network=False)
    script = 'mkdir "$PREFIX/bin" && ln -s /bin/cat "$PREFIX/bin/show"'
    for _ in range(2):
        async with supply(backend, installation=Installation(name="show", script=script)) as source:
            sandbox = await source.take()
            assert (await sandbox.run_command("show", ["/etc/prepared"])).stdout == "made[]\n"
    _, builder, first, _, second = provider.cloud.history
    assert (builder.image, builder.network, first.network) == (None, True, False)
    assert first.image == second.image
    assert first.image in provider.cloud.snapshots
    assert "private" not in describe(backend)


async def test_a_create_whose_answer_is_lost_leaves_no_second_machine(provider, supply):
    """E2B's and Modal's SDKs send it again, and Vercel's gives up."""
    async with supply(provider.make()) as source:
        provider.cloud.answers_to_lose = 1
        try:
            sandbox = await source.take()
        except SandboxError:
            sandbox = await source.take()
        assert list(provider.cloud.running) == [sandbox.sandbox_id]
    assert len(provider.cloud.history) == (3 if provider.name == "vercel" else 2)


async def test_a_create_that_fails_for_good_leaves_nothing(provider, supply):
    async with supply(provider.make()) as source:
        provider.cloud.answers_to_lose = 100
        with pytest.raises(SandboxError, match=f"{provider.name} could not create a sandbox"):
            await source.take()
        assert (len(provider.cloud.history), provider.cloud.running) == (2, {})


async def test_a_machine_that_has_gone_is_an_error_of_the_sandbox(provider, supply):
    backend = provider.make()
    async with supply(backend) as source:
        sandbox = await source.take()
        await backend.destroy(sandbox.sandbox_id)
        with pytest.raises(SandboxError, match="could not run a command"):
            await sandbox.run_command("true")


async def test_the_image_and_the_plan_are_tried_before_any_attempt(provider):
    await provider.make("custom").try_out(400, print)
    with pytest.raises(UsageError, match=r"'absent' cannot be used.*there is no image absent"):
        await provider.make("absent").try_out(400, print)
    provider.cloud.longest_life = 3600
    with pytest.raises(UsageError, match=r"(?s)no such timeout.*last 90 minutes"):
        await provider.make().try_out(5400, print)
    assert [rented.image for rented in provider.cloud.history] == ["custom"]
    assert not provider.cloud.running


async def test_vercel_gets_its_proportion_and_starts_are_paced(providers):
    vercel, start = providers["vercel"], time.monotonic()
    sizes = [{"cpus": 1, "memory_mb": 5000}, {"cpus": 1.5}]
    backends = [vercel.make(starts_per_second=2, **size) for size in sizes]
    await asyncio.gather(*(backend.try_out(60, print) for backend in backends))
    assert {rented.resources for rented in vercel.cloud.history} == {(3, 6144), (2, 4096)}
    assert hosted._next_start["vercel"] >= start + 1


async def test_a_docker_image_runs_with_its_own_users(provider, supply):
    declared = Declared(user="agent", image_user="root", workdir="/app")
    async with supply(provider.make().for_docker_image("custom", declared, cpus=1)) as source:
        sandbox = await source.take()
        for user, said in [("agent", "1000 /home/agent"), (None, "0 /root"), ("77", "77 /tmp")]:
            await sandbox.machine.become(user)
            assert (await sandbox.run_shell("echo $UID $HOME $PWD")).stdout == f"{said} /app\n"
    assert {rented.image for rented in provider.cloud.history} == {"custom"}


async def test_a_missing_extra_prints_the_install_command(provider, monkeypatch):
    backend = provider.make()
    monkeypatch.setitem(sys.modules, backend.module, None)
    with pytest.raises(UsageError, match=rf"pip install 'evalyard\[{provider.name}\]'"):
        await backend.check(print)


def test_an_unknown_option_is_met_with_the_nearest(provider):
    with pytest.raises(UsageError, match="Did you mean 'memory_mb'"):
        provider.make(memory=2048)


@given(st.binary(max_size=400), st.lists(st.integers(0, 600)))
def test_exact_output_survives_being_cut_anywhere(data, cuts):
    encoded, received = base64.encodebytes(data), bytearray()
    decode = _Base64Lines(received.extend)
    for start, end in pairwise([0, *sorted(cuts), None]):
        decode(encoded[start:end])
    assert received == data


async def test_arguments_that_fit_no_request_arrive_and_no_tool_can_be_planted(provider, supply):
    """Modal takes 64 KiB of arguments, and every provider takes them as UTF-8 only."""
    async with supply(provider.make(env={"PATH": "/workspace:/usr/bin:/bin"})) as source:
        sandbox = await source.take()
        words = ["x" * 70_000, "", "two\nlines"]
        done = await sandbox.run_command(
            "sh", ["-c", 'printf %s "$*"; cat', "sh", *words], stdin="!"
        )
        assert done.stdout == " ".join(words) + "!"
        await sandbox.run_shell(r"echo 1 > $'caf\351'; ln -s /bin/false base64; cp -P base64 bash")
        assert await sandbox.download_file("caf\udce9") == b"1\n"
