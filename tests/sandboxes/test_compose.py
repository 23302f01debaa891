"""Side services through the real Docker Compose, and builds through the real BuildKit."""

import asyncio
import os
import secrets
import socket
from operator import methodcaller
from unittest.mock import AsyncMock

import psutil
import pytest

from evalyard.model.errors import SandboxError, UsageError
from evalyard.sandboxes import docker_sandbox
from evalyard.sandboxes.backends import docker_engine, docker_images
from evalyard.sandboxes.lifecycle.supply import Supply
from evalyard.sandboxes.tools import run_tool
from tests.docker_engine import IMAGE, left_by

pytestmark = pytest.mark.usefixtures("docker_plugins")

SHOP = f"""
    services:
      main:
        environment: ["GIVEN=${{GIVEN}}", "OTHER=${{OTHER:-default}}", "PRICE=$$5", UNSET]
        env_file: settings.env
        volumes: ["./site:/site:ro", "./site/page:/etc/page", "shared:/shared"]
        secrets: [word]
        depends_on: {{web: {{condition: service_healthy}}}}
        deploy: {{resources: {{limits: {{memory: 300m}}}}}}
      web:
        build: {{context: web, args: {{WORD: built}}}}
        image: {IMAGE}
        container_name: shop
        ports: ["8000:80"]
        volumes: ["./site:/site", "shared:/shared"]
        command: sh -c "cp /built /shared; exec python3 -m http.server -d /site 80"
        healthcheck: {{test: "bash -c ': </dev/tcp/127.0.0.1/80'", interval: 100ms, retries: 600}}
    volumes: {{shared: }}
    secrets: {{word: {{file: site/page}}}}
"""
FETCH = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode().strip())"


def supply(backend):
    return Supply(backend, run_id="test", store=os.devnull, lifetime=300)


async def test_each_sandbox_has_services_of_its_own_and_nothing_of_the_host(
    project, docker_api, monkeypatch
):
    awkward = "a \"quote\", \\n, '$HOME' and\na line"
    monkeypatch.setenv("GIVEN", awkward)
    monkeypatch.setenv("OTHER", "the host's")
    recipe = f"FROM {IMAGE}\nARG WORD\nRUN echo $WORD >/built"
    files = {"site/page": "hello\n", "web/Dockerfile": recipe, "settings.env": "SEEN=[$HOME]"}
    project.write({"compose.yaml": SHOP, **files})
    options = {"compose": "compose.yaml", "allow_env": ["GIVEN"], "allow_hosts": ["example.com"]}
    backend = docker_sandbox(IMAGE, **options)
    base = docker_api.inspect_image(IMAGE)["Id"]
    async with supply(backend) as sandboxes:
        first, second = await sandboxes.take(), await sandboxes.take()
        async with first.machine.service("web") as web:
            await run_tool(web, "echo changed >/site/page")
        for sandbox, page in ((first, "changed\n"), (second, "hello\n")):
            for host in ("web", "shop"):
                done = await sandbox.run_command("python3", ["-c", FETCH, f"http://{host}/page"])
                assert done.stdout == page
        script = 'echo "$OTHER $PRICE $SEEN"; id -u; cat /shared/built /etc/page /run/secrets/word'
        assert (await second.run_shell(script)).stdout.split() == [
            *("default", "$5", "[]", "1000", "built", "hello", "hello")
        ]
        assert (await second.run_shell('printf %s "$GIVEN"')).stdout == awkward
        assert (await second.run_shell("touch /site/new", root=True)).exit_code
        found = docker_api.inspect_container(second.sandbox_id)
        assert {mount["Type"] for mount in found["Mounts"]} == {"volume"}
        assert found["HostConfig"]["Memory"] == 300 * 2**20
        (network,) = found["NetworkSettings"]["Networks"].values()
        bridge = f"br-{network['NetworkID'][:12]}"
        assert socket.AF_INET not in [it.family for it in psutil.net_if_addrs().get(bridge, [])]
        assert not any(it.get("Ports") for it in left_by(docker_api, project.root))
    assert left_by(docker_api, project.root) == []
    assert (project.root / "site/page").read_text() == "hello\n"
    assert docker_api.inspect_image(IMAGE)["Id"] == base
    before = backend.describe()
    project.write({"site/page": "edited"})
    assert docker_sandbox(IMAGE, **options).describe() != before


async def test_a_service_that_fails_is_shown_and_leaves_nothing(project, docker_api):
    broken = f"""
        services:
          main: {{depends_on: {{db: {{condition: service_completed_successfully}}}}}}
          db: {{image: "{IMAGE}", command: "sh -c 'echo no licence; exit 3'"}}
    """
    project.write({"compose.yaml": broken})
    async with supply(docker_sandbox(IMAGE, compose="compose.yaml", network=False)) as sandboxes:
        with pytest.raises(SandboxError, match=r"(?s)exit 3.*db printed:\nno licence"):
            await sandboxes.take()
    assert left_by(docker_api, project.root) == []


async def test_a_stop_does_not_wait_for_a_service_that_is_slow_to_start(project, docker_api):
    never = "healthcheck: {test: 'false', start_period: 1h}"
    project.write({"compose.yaml": f"services: {{main: {{{never}}}}}"})
    async with supply(docker_sandbox(IMAGE, compose="compose.yaml", network=False)) as sandboxes:
        taking = asyncio.create_task(sandboxes.take())
        while "running" not in [it.get("State") for it in left_by(docker_api, project.root)]:
            assert not taking.done()
            await asyncio.sleep(0.1)
        taking.cancel()
    assert left_by(docker_api, project.root) == []


@pytest.mark.parametrize(
    ("service", "rest", "consent"),
    [
        ("privileged: true", "", "privileged"),
        ("privileged: '${UNSET:-true}'", "", "privileged"),
        ("<<: *base", "x-base: &base {cap_add: [SYS_ADMIN]}", "cap_add"),
        ("extends: {file: base.yaml, service: a}", "", "pid"),
        ("extends: {file: ../outside/base.yaml, service: a}", "", "extends"),
        ("network_mode: host", "", "network_mode"),
        ("security_opt: ['seccomp:unconfined']", "", "security_opt"),
        ("volumes_from: ['container:other']", "", "volumes_from"),
        ("volumes: ['../outside:/x']", "", "volumes"),
        ("volumes: ['./link:/x:ro']", "", "volumes"),
        ("volumes: ['~/absent:/x']", "", "volumes"),
        ("env_file: [{path: link/env}]", "", "env_file"),
        ("env_file: '${UNSET:-..}/outside/env'", "", "env_file"),
        ("build: ../outside", "", "build.context"),
        ("build: {context: ., dockerfile: link/env}", "", "build.context"),
        ("secrets: [it]", "secrets: {it: {file: ../outside/env}}", "secrets"),
        ("volumes: ['it:/x']", "volumes: {it: {driver_opts: {o: bind}}}", "volumes.driver_opts"),
        ("volumes: ['it:/x']", "volumes: {it: {external: true}}", "volumes.external"),
        ("init: true", "networks: {default: {driver: macvlan}}", "networks.driver"),
        ("init: true", "include: [base.yaml]", "include"),
        ("provider: {type: absent}", "", "provider"),
        ("invented_later: true", "", "invented_later"),
    ],
)
def test_what_is_not_known_to_be_safe_needs_consent(project, service, rest, consent):
    outside = project.root.parent / "outside"
    outside.mkdir()
    (outside / "env").write_text("A=1")
    (project.root / "link").symlink_to(outside)
    project.write({"base.yaml": "services: {a: {image: a, pid: host}}"})
    project.write({"compose.yaml": f"{rest}\nservices:\n  main:\n    {service}\n"})
    with pytest.raises(UsageError, match=rf"pass allow_compose=\['{consent}'\]"):
        docker_sandbox(IMAGE, compose="compose.yaml").describe()


def test_consent_variables_and_mistakes(project, monkeypatch):
    def model(text, **options):
        project.write({"compose.yaml": text})
        return docker_sandbox(IMAGE, compose="compose.yaml", **options).compose.model

    monkeypatch.setenv("COLOUR", "grey")
    for asked in ("[COLOUR]", "{COLOUR: }", "['A=$COLOUR']", "['A=${COLOUR:?}']"):
        with pytest.raises(UsageError, match=r"allow_env=\['COLOUR'\]"):
            model(f"services: {{main: {{environment: {asked}}}}}")
    allowed = model("services: {main: {cap_add: !override [NET_ADMIN]}}", allow_compose=["cap_add"])
    assert allowed["services"]["main"]["cap_add"] == ["NET_ADMIN"]
    assert "main" in model("\ufeffservices:\r\n  db:\r\n    image: a\r\n")["services"]
    for text, complaint in [("a: [", "is not YAML"), ("services: {db: {}}", "cannot read.*db")]:
        with pytest.raises(UsageError, match=complaint):
            model(text)
    with pytest.raises(UsageError, match="no Compose file"):
        docker_sandbox(compose="absent.yaml").describe()


async def test_buildkit_builds_and_no_build_gets_the_hosts_network_unasked(project, docker_api):
    lines = "RUN --mount=type=bind,target=/context ls -A /context >/seen; ls /sys/class/net >/net"
    project.write({"Dockerfile": f"FROM {IMAGE}\n{lines} # {secrets.token_hex(8)}", ".env": "K=1"})
    backend = docker_sandbox(
        dockerfile="Dockerfile", network=False, prepare="ls /sys/class/net >>/net"
    )
    async with supply(backend) as sandboxes:
        sandbox = await sandboxes.take()
        assert await sandbox.read_file("/seen") == "Dockerfile\n"
        if not docker_api.networks(names=["bridge"]):
            assert await sandbox.read_file("/net") == "lo\nlo\n"
        prepared = docker_api.inspect_container(sandbox.sandbox_id)["Config"]["Image"]
    docker_api.remove_image(prepared)
    docker_api.remove_image(backend._base)


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ("RUN <<EOF\ntouch /a\nEOF", "a heredoc"),
        ("run true && \\\r\n cat <<-'END' >/a\r\nline\r\nEND\r\n", "a heredoc"),
        ("RUN --mount=type=cache,target=/a true", "--mount"),
        ("COPY --chown=1 \\\n --chmod=755 a /a", "--chmod"),
        ("ARG TARGETARCH", "TARGETARCH"),
        ("RUN echo $((1 << 3)) --mount\nCOPY --from=a --chown=1 a /a", None),
    ],
)
async def test_without_buildx_what_needs_it_is_refused_by_name(project, monkeypatch, lines, named):
    monkeypatch.setattr(docker_images, "find_plugin", lambda name: None)
    monkeypatch.setattr(docker_images.Recipe, "_with_classic_builder", classic := AsyncMock())
    (project.root / "Dockerfile").write_bytes(f"FROM {IMAGE}\n{lines}".encode())
    checking = docker_sandbox(dockerfile="Dockerfile", network=False).check(print)
    if named:
        with pytest.raises(UsageError, match=f"uses {named}, which needs BuildKit"):
            await checking
    else:
        await checking
    assert classic.called == (not named)


@pytest.mark.filterwarnings("ignore:docker-credential")
async def test_a_missing_credential_helper_is_one_message(monkeypatch, docker_api):
    from docker.auth import AuthConfig

    client = await docker_engine.call(lambda api: api)
    monkeypatch.setattr(client, "_auth_configs", AuthConfig({"credsStore": "absent"}))
    for request in (methodcaller("resolve_authconfig"), methodcaller("get_all_credentials")):
        with pytest.raises(SandboxError, match=r"helper failed.*docker-credential-absent"):
            await docker_engine.call(lambda api, request=request: request(api._auth_configs))
