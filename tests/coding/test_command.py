"""`command_agent`, and what the factories refuse."""

import json
import socket

import pytest

from evalyard import AgentError, Turn, define_sandbox_agent
from evalyard.adapters import (
    Reading,
    acp_agent,
    bub_agent,
    claude_code_agent,
    codex_agent,
    command_agent,
    run_program,
)
from evalyard.model.errors import UsageError
from evalyard.sandboxes import docker_sandbox, local_sandbox
from tests.coding.harness import conversation, of_type
from tests.coding.programs import KEY
from tests.support import needs

each_factory = pytest.mark.parametrize("factory", [claude_code_agent, codex_agent, bub_agent])


@needs("bwrap")
async def test_a_command_gets_the_prompt_and_its_settings():
    script = 'wc -c; echo "$EVALYARD_MODEL $COLOUR $DUMMY_KEY $(cat ~/.rc)"'
    options = {"env": {"COLOUR": "red"}, "api_key_env": "DUMMY_KEY", "files": {"~/.rc": "rc"}}
    async with conversation(command_agent(["sh", "-c", script], **options), model="m") as chat:
        turn = await chat.send("-" * 200_000)

    assert [message.text for message in turn.events] == [f"200000\nm red {KEY} rc"]
    assert (turn.status, turn.events_complete) == ("completed", False)


@needs("bwrap")
async def test_a_failing_command_is_a_failed_turn_but_a_missing_one_is_an_error():
    async with conversation(command_agent(["sh", "-c", "echo I give up >&2; exit 2"])) as chat:
        turn = await chat.send("x" * 200_000)
    assert turn.status == "failed"
    assert "code 2. I give up" in of_type(turn, "error")[0].message

    async with conversation(command_agent(["no-such-program"])) as chat:
        with pytest.raises(AgentError, match="no-such-program exited with code 127"):
            await chat.send("Hello?")


@needs("bwrap")
async def test_a_program_that_ends_without_its_marker_is_an_error_that_keeps_the_turn():
    def parse(output):
        events = [{"type": "thinking", "text": output.stdout}]
        return Reading(Turn(events=events), finished=False)

    @define_sandbox_agent(setup=lambda ctx: None)
    async def crashing(input, ctx):
        argv = ["sh", "-c", "printf half; echo out of memory >&2"]
        return await run_program(ctx, argv, prompt=input.text, parse=parse)

    async with conversation(crashing) as chat:
        with pytest.raises(AgentError, match=r"before it finished its turn. out of memory"):
            await chat.send("Go.")
    assert chat.ctx.take_kept().events[0].text == "half"


@each_factory
def test_a_missing_key_or_network_is_refused_before_any_attempt(factory, monkeypatch):
    monkeypatch.delenv("BUB_API_BASE", raising=False)
    with pytest.raises(UsageError, match="needs an API key in ABSENT_KEY"):
        factory(api_key_env="ABSENT_KEY").preflight(local_sandbox(network=True))
    with pytest.raises(UsageError, match="name of a variable") as raised:
        factory(api_key_env=KEY).preflight(local_sandbox(network=True))
    assert KEY not in str(raised.value)
    with socket.create_server(("127.0.0.1", 0)) as on_the_host:
        url = f"http://127.0.0.1:{on_the_host.getsockname()[1]}"
        for base_url in (None, "https://localhost.example.com", url):
            factory(api_key_env="DUMMY_KEY", base_url=base_url).preflight(local_sandbox())
            agent = factory(api_key_env="DUMMY_KEY", base_url=base_url, gateway=False)
            with pytest.raises(UsageError, match=r"no network: give the sandbox network=True"):
                agent.preflight(local_sandbox())
        with pytest.raises(UsageError, match='network="host"'):
            agent.preflight(docker_sandbox())
        agent.preflight(docker_sandbox(network="host"))
    agent.preflight(local_sandbox())


@each_factory
def test_only_a_pinned_version_is_a_revision(factory):
    assert factory().revision is None
    pinned = factory(version="1.2.3")
    assert (pinned.revision, pinned.revision_needs_model) == ("1.2.3", True)


def test_options_change_with_each_setting_and_hold_no_credential(monkeypatch):
    server = {"url": "https://example.com/mcp", "headers": {"Authorization": KEY}}
    agents = [
        claude_code_agent(),
        claude_code_agent(max_turns=3),
        claude_code_agent(args=["--bare"]),
        claude_code_agent(env={"TOKEN": KEY}),
        claude_code_agent(gateway=False),
        claude_code_agent(base_url=f"https://user:{KEY}@example.com"),
        claude_code_agent(mcp_servers={"docs": server}),
        claude_code_agent(skills=["tests/coding/greet"]),
        command_agent(["a"]),
        command_agent(["a"], env={"TOKEN": KEY}),
        acp_agent(["a"], permissions="allow"),
    ]
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://gateway.example.com")
    options = {json.dumps(agent.options) for agent in [*agents, claude_code_agent()]}

    assert len(options) == len(agents) + 1
    assert KEY not in str(options)


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: codex_agent(version="latest"), "codex_agent: version .* exact version"),
        (lambda: codex_agent(base_url="localhost:8000"), "base_url .* http://"),
        (lambda: claude_code_agent(max_turns=0), "max_turns"),
        (lambda: claude_code_agent(args="--bare"), "args .* list"),
        (lambda: claude_code_agent(env={"ANTHROPIC_API_KEY": "k"}), "Use api_key_env="),
        (lambda: bub_agent(skills=["nowhere"]), "SKILL.md"),
        (lambda: bub_agent(skills="tests/coding/greet"), "skills .* list"),
        (lambda: codex_agent(mcp_servers={"a": {"comand": "x"}}), "Did you mean 'command'"),
        (lambda: codex_agent(mcp_servers={"a": {}}), "one of command and url"),
        (lambda: codex_agent(mcp_servers={"a": {"type": "http", "url": "a:1"}}), "url .* http://"),
        (lambda: command_agent(["a"], files={"/etc/a": ""}), "below the sandbox's HOME"),
        (lambda: command_agent("aider --yes"), "command_agent: argv .* list"),
        (lambda: acp_agent(["a"], permissions="yes"), "'ask' or 'allow'"),
    ],
)
def test_bad_settings_are_refused_with_the_mend(make, says):
    with pytest.raises(UsageError, match=says):
        make()


@needs("bwrap")
@pytest.mark.parametrize(
    ("model", "says"),
    [(None, "OpenRouter's, which would be sent DUMMY_KEY"), ("other:m", "no address for other:m")],
)
async def test_bub_sends_no_key_to_a_provider_that_was_not_chosen(monkeypatch, model, says):
    monkeypatch.delenv("BUB_API_BASE", raising=False)
    with pytest.raises(AgentError, match=says):
        async with conversation(bub_agent(api_key_env="DUMMY_KEY"), model=model):
            pass
