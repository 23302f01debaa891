"""Claude Code and Codex with no network and no key, on each backend, in an image with no Python."""

import secrets
from functools import partialmethod

import pytest

from evalyard.adapters import command_agent
from evalyard.sandboxes import docker_sandbox
from evalyard.testing import ScriptedModel
from tests.coding.harness import conversation
from tests.coding.programs import CLAUDE, CODEX, KEY, TOOLS, installed, sandbox, shell
from tests.hosted.conftest import providers, stand_ins  # noqa: F401
from tests.support import needs

# It prints each interpreter, each network interface and each file that holds the key. The pattern
# is not the key itself, or the search would find its own command line.
SEARCH = f"""command -v python3 python node; tail -n +3 /proc/net/dev | cut -d: -f1
grep -rlsa -D skip '{KEY[:-1]}[{KEY[-1]}]' /proc/[0-9]*/environ /proc/[0-9]*/cmdline \\
  /home /root /tmp /workspace /etc; :"""


@pytest.fixture(scope="module")
def bare_image(docker_api, docker_image):
    """The test image less Python and Node."""
    name = f"evalyard-bare:{secrets.token_hex(4)}"
    script = "rm -rf /usr/bin/python* /usr/lib/python* /usr/bin/node*"
    config = docker_api.create_host_config(network_mode="none")
    container = docker_api.create_container(docker_image, ["sh", "-c", script], host_config=config)
    try:
        docker_api.start(container)
        assert docker_api.wait(container)["StatusCode"] == 0
        path = "PATH=/opt/claude:/opt/codex:/usr/sbin:/usr/bin:/sbin:/bin"
        docker_api.commit(container, *name.split(":"), conf={"Env": [path], "Cmd": ["bash"]})
    finally:
        docker_api.remove_container(container, force=True)
    yield name
    docker_api.remove_image(name, force=True)


@pytest.fixture
def programs_mounted(docker_api, monkeypatch):
    """It spares copying 700 MB into the image."""
    binds = [f"{(TOOLS / 'bin' / it).resolve().parent}:/opt/{it}:ro" for it in ("claude", "codex")]
    client = type(docker_api)
    mounting = partialmethod(client.create_host_config, binds=binds)
    monkeypatch.setattr(client, "create_host_config", mounting)


@pytest.mark.usefixtures("programs_mounted")
@installed("claude", "codex")
@pytest.mark.parametrize("kind", ["docker", "e2b", "modal", "vercel"])
async def test_both_programs_work_with_no_network_no_python_and_no_key(
    kind, bare_image, request, monkeypatch
):
    backend = docker_sandbox(bare_image, network=False)
    if kind != "docker":
        provider = request.getfixturevalue("providers")[kind]
        behind = docker_sandbox(bare_image, image_defaults=True, network=False)
        monkeypatch.setattr(provider.cloud, "backend", behind)
        backend = provider.make(network=False)

    for program, name in ((CLAUDE, CLAUDE.model), (CODEX, "gpt-5.5")):
        with ScriptedModel(lambda it: "Done." if it.tool_results else shell(it, SEARCH)) as model:
            async with conversation(program.agent(model), backend, model=name) as chat:
                turn = await chat.send("Look around.")
                as_root = await chat.ctx.sandbox.run_shell(SEARCH, root=True)

        assert turn.status == "completed"
        assert as_root.stdout.split() == ["lo"]
        printed = model.requests[-1].tool_results[0].partition("<system-reminder>")[0]
        assert printed.rpartition("Output:")[2].split() == ["lo"]
        assert all(KEY in str(it.headers) for it in model.requests)
        assert not any("web_search" in str(it.body["tools"]) for it in model.requests)


@needs("bwrap")
@needs("curl")
async def test_a_command_reaches_the_base_url_that_its_sandbox_names(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1")
    script = """echo "$OPENAI_API_KEY"; curl -sS "$OPENAI_BASE_URL/chat/completions" \
        -H "Authorization: Bearer $OPENAI_API_KEY" -d '{"messages": []}'"""
    agent = command_agent(["sh", "-c", script], api_key_env="OPENAI_API_KEY")
    with ScriptedModel(["Ahoy."]) as model:
        env = {"OPENAI_BASE_URL": model.url, "http_proxy": "http://127.0.0.1:1"}
        async with conversation(agent, sandbox(env=env)) as chat:
            [reply] = (await chat.send("Go.")).events

    assert ("Ahoy." in reply.text, KEY in reply.text) == (True, False)
    assert model.requests[0].headers["authorization"] == f"Bearer {KEY}"
