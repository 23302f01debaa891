"""Images, warming, and what is said before any attempt starts."""

import asyncio
import os
import secrets
import socket
from unittest.mock import AsyncMock

import pytest

from evalyard.model.errors import SandboxError, UsageError
from evalyard.model.settings import Installation
from evalyard.sandboxes import docker_sandbox, local_sandbox
from evalyard.sandboxes.backends.docker import _host_address
from evalyard.sandboxes.lifecycle import cleanup
from evalyard.sandboxes.lifecycle.supply import Supply


def supply(backend, **options):
    return Supply(backend, run_id="test", store=os.devnull, lifetime=300, **options)


@pytest.fixture
def images(docker_api):
    """A list for the tags of the images to remove afterwards."""
    yield (tags := [])
    for tag in set(tags):
        docker_api.remove_image(tag)


async def test_an_agents_program_is_installed_once_for_all_runs(backend, kind, request):
    script = f"""# {secrets.token_hex(8)}
        mkdir "$PREFIX/bin" && cd "$PREFIX/bin"
        echo "echo $RANDOM$RANDOM key=$KEY" >tool; chmod +x tool"""
    installation, notices, outputs = Installation(name="tool", script=script), [], []
    for key in ("old", "new"):
        backend = backend.model_copy(update={"env": {"KEY": key}})
        async with supply(backend, installation=installation, notice=notices.append) as sandboxes:
            sandbox = await sandboxes.take()
            outputs.append((await sandbox.run_shell("tool; echo $KEY; ls; touch used")).stdout)
            if kind == "docker":
                found = request.getfixturevalue("docker_api").inspect_container(sandbox.sandbox_id)
                request.getfixturevalue("images").append(found["Config"]["Image"])
    assert outputs[0].endswith(" key=\nold\n")
    assert outputs[1] == outputs[0].replace("old", "new")
    assert len(notices) == 1


@pytest.mark.parametrize("kind", ["local"], indirect=True)
async def test_the_next_sandbox_is_warmed_and_an_unused_one_destroyed(backend):
    async with supply(backend) as sandboxes:
        first = await sandboxes.take(warm_next=True)
        await first.stop()
        (warm,) = await cleanup.survey(backend)
        second = await sandboxes.take(warm_next=True)
        assert second.sandbox_id == warm.id
    assert not second.machine.layout.host_workdir.parent.exists()
    assert await cleanup.survey(backend) == []


async def test_a_dockerfile_with_its_user_preparation_limits_and_log(
    project, docker_image, docker_api, images
):
    recipe = f"FROM {docker_image}\nCOPY . /app\nWORKDIR /app\nUSER agent\n"
    project.write({"Dockerfile": recipe, "unique": secrets.token_hex(8), ".env": "KEY=1"})
    backend = docker_sandbox(
        dockerfile="Dockerfile", network=False, cpus=0.5, memory="256m", prepare="id -u >prepared"
    )
    async with supply(backend) as sandboxes:
        sandbox = await sandboxes.take()
        found = docker_api.inspect_container(sandbox.sandbox_id)
        images.append(found["Config"]["Image"])
        done = await sandbox.run_shell("whoami; pwd; ls -A; cat prepared; rm unique", stream=True)
        assert done.stdout.split() == ["agent", "/app", "Dockerfile", "prepared", "unique", "0"]
        assert done.exit_code == 0
        await sandbox.write_files({"deep/file": ""}, "/srv/new")
        assert (await sandbox.run_shell("rm -r /srv/new/deep")).exit_code == 0
        await sandbox.append_log("a line")
        async with asyncio.timeout(60):
            while docker_api.logs(sandbox.sandbox_id).decode() != f"{done.stdout}a line\n":
                await asyncio.sleep(0.05)
    limits = [found["HostConfig"][key] for key in ("Memory", "CpuQuota", "PidsLimit")]
    assert (limits, found["Mounts"]) == ([256 * 2**20, 50_000, 2048], [])


async def test_a_failed_preparation_is_shown_and_leaves_nothing(docker_image):
    backend = docker_sandbox(docker_image, network=False, prepare="echo no such package; exit 3")
    with pytest.raises(UsageError, match=r"(?s)exited with 3.*no such package"):
        await supply(backend).__aenter__()
    assert await cleanup.survey(backend) == []


async def test_a_user_whom_the_image_lacks_is_named(docker_image):
    async with supply(docker_sandbox(docker_image, network=False, user="absent")) as sandboxes:
        with pytest.raises(SandboxError, match="No command can be run as absent"):
            await sandboxes.take()


def test_options_are_read_as_people_write_them_or_refused():
    assert {docker_sandbox(memory=size).memory for size in ("1g", "1 GiB", "1024MB", 2**30)} == {
        2**30
    }
    with pytest.raises(UsageError, match="with its unit"):
        docker_sandbox(memory=512)
    with pytest.raises(UsageError, match="not a variable's name") as raised:
        docker_sandbox(env={"TOKEN": "credential", "A-B": ""})
    assert "credential" not in str(raised.value)


@pytest.mark.parametrize("gateway", [{}, {"Gateway": "172.17.0.9"}])
async def test_the_host_is_found_on_a_bridge_that_names_no_gateway(gateway, monkeypatch):
    engine = {}

    async def inspected(request):
        return {"IPAM": {"Config": [{"Subnet": "172.17.0.0/16", **gateway}]}}

    monkeypatch.setattr("evalyard.sandboxes.backends.docker.look_up", inspected)
    monkeypatch.setattr("evalyard.sandboxes.backends.docker.call", AsyncMock(return_value=engine))
    monkeypatch.setattr("sys.platform", "linux")
    assert await _host_address("bridge") == gateway.get("Gateway", "172.17.0.1")
    engine["SecurityOptions"] = ["name=rootless"]
    assert await _host_address("bridge") is None


async def test_a_missing_image_is_one_message(docker_image, closed_port):
    image = f"127.0.0.1:{closed_port}/absent"
    with pytest.raises(UsageError, match="is not on this engine and could not be pulled"):
        await supply(docker_sandbox(image, network=False)).__aenter__()


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


async def test_what_is_missing_is_named_with_its_mend(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    monkeypatch.setenv("PATH", str(tmp_path))
    for backend, complaint in [
        (docker_sandbox("any"), "engine cannot be reached. Start it"),
        (local_sandbox(), r"no bwrap on PATH.*docker_sandbox\(\).*isolated=False"),
        (local_sandbox(mounts=["absent"]), "which does not exist"),
    ]:
        with pytest.raises(UsageError, match=complaint):
            await supply(backend).__aenter__()
