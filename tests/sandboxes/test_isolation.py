"""What a sandbox can see and end. Everything that is looked for was put there by the test."""

import os
import socket
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from evalyard.model.errors import AuthoringError
from evalyard.sandboxes import local_sandbox, processes
from evalyard.sandboxes.grading.strays import Strays
from evalyard.sandboxes.lifecycle.supply import Supply
from tests.support import needs

CONNECT = "import socket, sys; socket.create_connection(('127.0.0.1', int(sys.argv[1])), 5)"


def supply(backend):
    return Supply(backend, run_id="test", store=os.devnull, lifetime=300)


@pytest.mark.parametrize("kind", ["local", "docker"], indirect=True)
async def test_nothing_of_the_host_is_in_sight(backend, project, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (home / "key").write_text("planted")
    project.write({".env": "A=planted", ".evalyard/results/x": "planted", "evals/x.py": "planted"})
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PLANTED", "planted")
    engine = os.environ.get("DOCKER_HOST", "").removeprefix("unix://")
    paths = [home, project.root, *project.root.rglob("*"), __file__, "/var/run/docker.sock", engine]
    async with supply(backend) as sandboxes:
        sandbox = await sandboxes.take()
        script = 'for path; do [ ! -e "$path" ] || echo "$path"; done'
        assert (await sandbox.run_command("sh", ["-c", script, "sh", *paths])).stdout == ""
        assert (await sandbox.run_shell('echo "$PLANTED$DOCKER_HOST"')).stdout == "\n"
        assert (await sandbox.run_shell("id -u")).stdout != "0\n"
        assert (await sandbox.run_shell("test -w /usr")).exit_code == 1
        status = (await sandbox.run_shell("cat /proc/self/status")).stdout
        assert "CapEff:\t0000000000000000" in status
        assert "NoNewPrivs:\t1" in status
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = str(server.getsockname()[1])
            done = await sandbox.run_command("python3", ["-c", CONNECT, port])
        assert "ConnectionRefusedError" in done.stderr


@needs("bwrap")
async def test_local_shares_only_what_it_is_told_to(project):
    project.write({"data/rows.txt": "shared"})
    async with supply(local_sandbox(network=True, mounts=["data"], env={"A": "b"})) as sandboxes:
        sandbox = await sandboxes.take()
        rows = project.root / "data" / "rows.txt"
        assert (await sandbox.run_shell(f"cat {rows}; echo $A")).stdout == "sharedb\n"
        assert (await sandbox.run_shell(f"echo x >{rows}")).exit_code == 1
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = str(server.getsockname()[1])
            assert (await sandbox.run_command("python3", ["-c", CONNECT, port])).exit_code == 0


@pytest.mark.skipif(not Path("/proc/self/ns/pid").exists(), reason="there is no /proc")
@pytest.mark.parametrize("kind", ["plain"], indirect=True)
class TestOnTheHostsProcesses:
    """These only list. They end nothing that they find."""

    @pytest.mark.parametrize("declared", [False, True])
    async def test_a_machine_that_shares_them_is_never_listed(self, sandbox, declared):
        layout = replace(sandbox.machine.layout, own_processes=declared)
        wrapped = SimpleNamespace(id="wrapped", layout=layout, exec=sandbox.machine.exec)
        with pytest.raises(AuthoringError, match="cannot be told from the host's"):
            await processes.running(wrapped, root=False)

    async def test_only_the_sandboxes_own_tag_is_chosen(self, sandbox, backend):
        strays = Strays(sandbox)
        async with supply(backend) as others:
            async with strays.during_send():
                await (await others.take()).run_shell("sleep 901 &")
                await sandbox.run_shell("sleep 902 &")
            (chosen,) = await strays.find()
        assert "sleep 902" in chosen.command
