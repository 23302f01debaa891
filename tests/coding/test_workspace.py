"""A built-in agent sees its workspace as the same program does when it is started by hand."""

import json
import re
from types import SimpleNamespace

import pytest

from evalyard import AgentError
from evalyard.adapters import acp_agent
from evalyard.adapters.coding.mcp_checks import require_started
from evalyard.adapters.coding.settings import McpServer
from evalyard.gateway.messages import Response
from evalyard.gateway.recordings.streams import as_stream
from evalyard.testing import ScriptedModel
from tests.coding.harness import conversation
from tests.coding.programs import CLAUDE, CODEX, MCP_SERVERS, installed, sandbox, shell
from tests.coding.test_programs import calculator_behind
from tests.support import needs

pytestmark = pytest.mark.usefixtures("offline")


def described(name, description):
    return f"---\nname: {name}\ndescription: {description}\n---\nThe body.\n"


HOOK = {"SessionStart": [{"hooks": [{"type": "command", "command": "echo marker-hook"}]}]}
WORKSPACES = {
    CLAUDE: {
        "AGENTS.md": "marker-instructions",
        ".claude/rules/rule.md": "marker-rule",
        ".claude/skills/skill/SKILL.md": described("skill", "marker-skill"),
        ".claude/agents/helper.md": described("helper", "marker-subagent"),
        ".claude/commands/command.md": described("command", "marker-command"),
        ".claude/settings.json": json.dumps({"hooks": HOOK}),
        ".mcp.json": json.dumps({"mcpServers": {"marker-server": MCP_SERVERS["calc"]}}),
    },
    CODEX: {
        "AGENTS.md": "marker-instructions",
        ".agents/skills/marker-skill/SKILL.md": described("marker-skill", "A skill."),
        ".codex/skills/marker-older/SKILL.md": described("marker-older", "A skill."),
        ".codex/agents/helper.toml": (
            'name = "helper"\ndescription = "marker-subagent"\ndeveloper_instructions = "Help."\n'
        ),
        ".codex/config.toml": 'developer_instructions = "marker-config"\n',
    },
}
BY_HAND = {
    CLAUDE: """export ANTHROPIC_BASE_URL=$URL ANTHROPIC_API_KEY=dummy
        export CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1
        claude -p --model "$MODEL" Hello""",
    CODEX: """mkdir ~/.codex; cat >~/.codex/config.toml <<END
model_provider = "own"
model_providers.own = { name = "own", base_url = "$URL", wire_api = "responses" }
projects."/workspace".trust_level = "trusted"
features = { apps = false, plugins = false, daemon_auto_start = false }
END
        codex exec --skip-git-repo-check --model "$MODEL" Hello""",
}
each = pytest.mark.parametrize("program", [CLAUDE.param, CODEX.param])


def markers(value):
    return set(re.findall(r"marker-[a-z]+", json.dumps(value)))


@each
async def test_the_model_is_told_the_same_as_on_a_laptop(program):
    with ScriptedModel(lambda request: "Hello.") as model:
        agent = program.agent(model)
        async with conversation(agent, sandbox(network=True), model=program.model) as chat:
            await chat.ctx.sandbox.write_files(WORKSPACES[program])
            await chat.send("Hello")
            script = f"export HOME=$(mktemp -d)\n{BY_HAND[program]}"
            await chat.ctx.sandbox.run_shell(script, env={"URL": model.url, "MODEL": program.model})

    built_in, by_hand = (markers(request.body) for request in model.requests)
    assert built_in == by_hand == markers(WORKSPACES[program])


@each
async def test_arguments_variables_and_the_task_s_skills_and_servers_reach_it(program):
    args = {
        CLAUDE: ["--append-system-prompt", "marker-argument"],
        CODEX: ["--config", 'developer_instructions="marker-argument"'],
    }

    async def prepare(box):
        await box.write_files({"marker-skill/SKILL.md": described("marker-skill", "A")}, "/tmp/s")
        box.skills_dirs, box.mcp_servers = ["/tmp/s"], {"tasks": MCP_SERVERS["calc"]}

    def script(request):
        return "Done." if request.tool_results else shell(request, "echo $COLOUR")

    with ScriptedModel(script) as model:
        agent = program.agent(model, args=args[program], env={"COLOUR": "marker-variable"})
        async with conversation(agent, model=program.model, prepare=prepare) as chat:
            turns = [await chat.send("Hello"), await chat.send("Again")]

    assert [(turn.status, turn.events_complete) for turn in turns] == [("completed", True)] * 2
    last = model.requests[-1].body
    assert markers(last) == {"marker-argument", "marker-variable", "marker-skill"}
    assert "mcp__tasks" in json.dumps(last)


@needs("bwrap")
async def test_an_acp_agent_s_server_that_does_not_start_is_an_error():
    servers = {"calc": {"command": "sh", "args": ["-c", "echo no database >&2"]}}
    async with conversation(acp_agent(["cat"], mcp_servers=servers)) as chat:
        with pytest.raises(AgentError, match=r"MCP server calc did not start.* no database"):
            await chat.send("Add.")


@needs("bwrap")
@needs("curl")
async def test_a_service_is_asked_with_its_headers():
    with calculator_behind("right") as url:
        async with conversation(acp_agent(["true"]), sandbox(network=True)) as chat:
            box = chat.ctx.sandbox
            await require_started(box, "a", McpServer(url=url, headers={"Authorization": "right"}))
            with pytest.raises(AgentError, match="403"):
                await require_started(box, "a", McpServer(url=url))


@installed("codex")
async def test_a_rate_limit_in_the_middle_of_codex_s_stream_is_transient():
    """Before the model has spoken, the gateway retries by itself."""
    error = {"code": "rate_limit_exceeded", "message": "Too many tokens. Please try again in 1ms."}
    failed = as_stream([{"type": "response.failed", "response": {"error": error}}])

    async def chunks():
        yield failed

    async def refusing(call):
        return Response(200, {"content-type": "text/event-stream"}, chunks())

    agent = CODEX.agent(SimpleNamespace(url="http://127.0.0.1:1"))
    async with conversation(agent, model="gpt-5.5", provider=lambda gateway: refusing) as chat:
        with pytest.raises(AgentError) as raised:
            await chat.send("Hello?")
    assert raised.value.retryable, raised.value
