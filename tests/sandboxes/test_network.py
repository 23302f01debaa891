"""The ways out of a sandbox that has no network."""

import asyncio
import hashlib
import os
import random
from contextlib import AsyncExitStack, closing
from dataclasses import replace

import pytest

from evalyard.model.errors import SandboxError, UsageError
from evalyard.sandboxes import local_sandbox
from evalyard.sandboxes.lifecycle.supply import Supply
from evalyard.sandboxes.network.hosts import checked_host, is_allowed
from evalyard.sandboxes.network.ports import open_port
from evalyard.testing.loopback import Loopback, Response

PAYLOAD = random.Random(0).randbytes(2**20)


class ExecOnly:
    """A machine with nothing but `exec`, as a hosted one, which finds only these interpreters."""

    def __init__(self, machine, *interpreters):
        self.id, self.layout, self._machine = machine.id, machine.layout, machine
        self._hidden = {"perl", "python3", "node"} - set(interpreters)

    async def exec(self, command, stdout, stderr):
        shell, option, script, *rest = command.argv
        for name in self._hidden:
            script = script.replace(f"command -v {name} ", "false ")
        command = replace(command, argv=[shell, option, script, *rest])
        return await self._machine.exec(command, stdout, stderr)


async def answer_with_payload(connection):
    heard = b""
    while len(heard) < len(PAYLOAD):
        heard += await connection.receive()
    await connection.send(heard[::-1])


async def check_port(sandbox, port):
    """Several connections at once, beside one whose client never reads."""
    await sandbox.upload_file("payload", PAYLOAD)
    address = f"/dev/tcp/127.0.0.1/{port}"
    script = f"""exec 4<>{address}; cat payload >&4
    for _ in 1 2 3; do (exec 3<>{address}; cat payload >&3; sha256sum <&3) & done; wait"""
    done = await sandbox.run_shell(script)
    assert done.stdout == f"{hashlib.sha256(PAYLOAD[::-1]).hexdigest()}  -\n" * 3


async def test_a_port_carries_bytes_both_ways(sandbox):
    await check_port(sandbox, await sandbox.open_port(answer_with_payload))


@pytest.mark.parametrize("kind", ["docker"], indirect=True)
async def test_any_one_interpreter_is_enough_for_the_relay(sandbox):
    async with AsyncExitStack() as resources:
        for interpreter in ("perl", "python3", "node"):
            machine = ExecOnly(sandbox.machine, interpreter)
            port = await open_port(machine, answer_with_payload, resources)
            await sandbox.run_shell("pkill 'perl|python|node'")  # It is root's, so it lives.
            await check_port(sandbox, port)
        with pytest.raises(SandboxError, match="none of perl, python3 and node"):
            await open_port(ExecOnly(sandbox.machine), answer_with_payload, resources)


DIRECT = """import sys, urllib.request as web
print(web.urlopen(f"http://localhost:{sys.argv[1]}/direct", b"z").read())"""
FETCH = """
import http.client, os, sys, urllib.error, urllib.parse, urllib.request
os.environ["NO_PROXY"] = os.environ["no_proxy"] = ""
for port in sys.argv[1:]:
    try:
        print(urllib.request.urlopen(f"http://localhost:{port}/plain", b"x").read().decode())
    except urllib.error.HTTPError as error:
        print(error.code)
    tunnel = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["HTTPS_PROXY"]).netloc)
    tunnel.set_tunnel("localhost", int(port))
    try:
        tunnel.request("POST", "/tunnel", b"y")
        print(tunnel.getresponse().read().decode())
    except OSError as error:
        print(error)
"""


@pytest.mark.parametrize("kind", ["local", "docker"], indirect=True)
async def test_only_allowed_hosts_are_reached(backend, monkeypatch):
    monkeypatch.setenv("no_proxy", "localhost")
    reached = []

    def echo(path, headers, body):
        reached.append(headers["host"])
        return Response(200, {}, f"{path} {body.decode()}")

    servers = Loopback(0, echo), Loopback(0, echo)
    allowed, other = (str(server.server_port) for server in servers)
    backend = backend.model_copy(update={"allow_hosts": (f"localhost:{allowed}",)})
    try:
        async with Supply(backend, run_id="test", store=os.devnull, lifetime=300) as supply:
            sandbox = await supply.take()
            first = await sandbox.run_command("python3", ["-c", FETCH, allowed, other])
            direct = await sandbox.run_command("python3", ["-c", DIRECT, allowed])
            await sandbox.allow_hosts(["*"])  # Which is not this host.
            second = await sandbox.run_command("python3", ["-c", FETCH, allowed])
            closed = await sandbox.run_command("python3", ["-c", DIRECT, allowed])
    finally:
        await asyncio.gather(*(asyncio.to_thread(server.stop) for server in servers))

    refusal = "403\nTunnel connection failed: 403 localhost:{} is not in allow_hosts\n"
    assert first.stdout == "/plain x\n/tunnel y\n" + refusal.format(other), first.stderr
    assert second.stdout == refusal.format(allowed)
    assert (direct.stdout, closed.stdout) == ("b'/direct z'\n", "")
    assert reached == [f"localhost:{allowed}"] * 3


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        (" Example.ORG ", ["example.org:443", "EXAMPLE.org.:8081"], []),
        ("example.org", [], ["a.example.org:443", "myexample.org:443", "example.org.test:443"]),
        ("*.example.org", ["a.b.example.org:443"], ["example.org:443", "myexample.org:443"]),
        ("example.org:8080", ["example.org:8080"], ["example.org:443"]),
        ("192.0.2.0/24", ["192.0.2.7:80"], ["198.51.100.7:80", "example.org:80"]),
        ("[2001:db8::1]:81", ["2001:db8::1:81"], ["2001:db8::2:81"]),
    ],
)
def test_what_an_entry_allows(entry, allowed, refused):
    for address in allowed + refused:
        host, _, port = address.rpartition(":")
        assert is_allowed([checked_host(entry)], host, int(port)) == (address in allowed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allow_hosts": ["https://example.org/simple"]}, "no scheme or path"),
        ({"allow_hosts": ["localhost"]}, "Give the port"),
        ({"allow_hosts": ["*"]}, "no scheme or path"),
        ({"allow_hosts": "example.org"}, "Give a list"),
        ({"allow_hosts": ["example.org"], "network": True}, "Leave one of the two out"),
        ({"allow_hosts": ["example.org"], "isolated": False}, "whole network"),
    ],
)
def test_a_mistake_in_allow_hosts_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        local_sandbox(**options)


@pytest.mark.parametrize("kind", ["local"], indirect=True)
async def test_pip_reaches_an_allowed_index_through_this_host_s_own_proxy(kind, monkeypatch):
    """The stand-in for that proxy answers by itself, so the names are never looked up."""
    heard = []

    async def own_proxy(reader, writer):
        heard.append((await reader.readuntil(b"\r\n\r\n")).decode())
        page = b'<a href="tiny-1.2-py3-none-any.whl">tiny</a>'
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + page)
        writer.close()

    async def versions(host):
        options = ["--retries=0", "--disable-pip-version-check", f"--trusted-host={host}"]
        words = ["-m", "pip", "index", "versions", "tiny", "-i", f"http://{host}/simple", *options]
        return (await sandbox.run_command("python3", words)).stdout

    with closing(await asyncio.start_server(own_proxy, "127.0.0.1", 0)) as server:
        port = server.sockets[0].getsockname()[1]
        monkeypatch.setenv("http_proxy", f"http://me:secret@127.0.0.1:{port}")
        monkeypatch.setenv("no_proxy", "localhost")
        backend = local_sandbox(allow_hosts=["index.test"])
        async with Supply(backend, run_id="test", store=os.devnull, lifetime=300) as supply:
            sandbox = await supply.take()
            assert "tiny (1.2)" in await versions("index.test")
            assert await versions("other.test") == ""

    [request] = heard
    assert request.startswith("GET http://index.test/simple/tiny/ ")
    assert "Proxy-Authorization: Basic bWU6c2VjcmV0" in request
