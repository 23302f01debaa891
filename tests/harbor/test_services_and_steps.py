"""Tasks with side services, steps, a separate verifier and allowlists, on a real engine."""

import json
from pathlib import Path

import pytest

from tests.docker_engine import left_by
from tests.harbor.tasks import BASE_IMAGE, REWARD, task
from tests.harbor.test_on_docker import AGENT, EVALS
from tests.support import wait_for

pytestmark = pytest.mark.usefixtures("docker_plugins")

COMPOSE = "environment/docker-compose.yaml"
LISTENS = "{{test: \"bash -c ': </dev/tcp/127.0.0.1/{}'\", interval: 200ms, retries: 600}}"
ASK_REDIS = "exec 3<>/dev/tcp/redis/6379; echo {} >&3; head -n1 <&3"
NOTES = """
artifacts = [{source = "/tmp/seen", service = "notes"}, "/app"]
[[environment.mcp_servers]]
name = "notes"
transport = "streamable-http"
url = "http://notes:8000/mcp"
[verifier]
environment_mode = "separate"
collect = [{service = "notes", command = "cp /note /tmp/seen"}]
"""
SAVE = """python3 - <<'END'
import json, urllib.request
call = {"id": 1, "method": "tools/call", "params": {"name": "save", "arguments": {"text": "hi"}}}
urllib.request.urlopen("http://notes:8000/mcp", json.dumps(call).encode())
END
touch /app/done"""
STEPS = """
[verifier]
env = {WORD = "task"}
[[steps]]
name = "first"
min_reward = 1
[[steps]]
name = "second"
agent.user = "agent"
verifier.env = {OTHER = "step"}
healthcheck = {command = "[ -f /tmp/set-up ]", retries = 1}
"""
# As Harbor's older templates wrote it.
ONLY_MAIN = """
services:
  main:
    build: {context: "${CONTEXT_DIR}"}
    image: ${MAIN_IMAGE_NAME}
    command: ["sh", "-c", "sleep infinity"]
    network_mode: ${NETWORK_MODE:-bridge}
    environment: ["TEST_DIR=${TEST_DIR}"]
    volumes:
      - ${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}
      - ${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}
    deploy: {resources: {limits: {cpus: "${CPUS}", memory: "${MEMORY}"}}}
"""


def redis_task(image, instruction="true"):
    compose = f"services: {{redis: {{image: '{image}', healthcheck: {LISTENS.format(6379)}}}}}"
    return task(
        "redis",
        solve=ASK_REDIS.format("SET done 1"),
        test=f"{ASK_REDIS.format('EXISTS done')} | tr -dc 01 > {REWARD}",
        files={COMPOSE: compose, "instruction.md": instruction},
    )


def mcp_task():
    files = {
        COMPOSE: f"services: {{notes: {{build: notes, healthcheck: {LISTENS.format(8000)}}}}}",
        "environment/notes/Dockerfile": f"FROM {BASE_IMAGE}\nCOPY mcp.py /\nCMD python3 /mcp.py",
        "environment/notes/mcp.py": Path(__file__).with_name("notes_mcp.py").read_text(),
        "tests/Dockerfile": f"FROM {BASE_IMAGE}\nCOPY test.sh /tests/",
    }
    test = f"[ -f /app/done -a ! -e /solution ] && grep -qx hi /tmp/seen; echo $((! $?)) > {REWARD}"
    return task("mcp", NOTES, solve=SAVE, test=test, files=files)


def steps_task():
    passes = '[ "$WORD $OTHER $(cat /tmp/who /tests/shared)" = "task step agent." ]'
    files = {
        "instruction.md": None,
        "tests/shared": ".",
        "steps/first/instruction.md": "touch done",
        "steps/second/instruction.md": "true",
        "steps/second/workdir/setup.sh": "[ ! -e /tests ] && touch /tmp/set-up",
        "steps/second/solution/solve.sh": "printf %s $(id -un) > /tmp/who",
        "steps/second/tests/test.sh": f"{passes}; echo $((! $?)) > {REWARD}",
    }
    return task("steps", STEPS, files=files)


def test_each_scores_1_with_its_solution_and_0_with_none(project, docker_api, redis_image):
    only_main = task("only-main", files={COMPOSE: ONLY_MAIN})
    project.write(redis_task(redis_image) | mcp_task() | steps_task() | only_main)
    project.write({"evals/h_eval.py": EVALS, "experiments/obedient.py": AGENT})
    report = json.loads(project.cli("check", "--json").stdout)
    assert report["sound"] == ["h/mcp", "h/only-main", "h/redis", "h/steps"]
    assert all(finding["has_solution"] for finding in report["findings"])
    assert left_by(docker_api, project.root) == []


def test_steps_and_what_is_left_after_kill_9(project, docker_api, redis_image):
    project.write(steps_task() | redis_task(redis_image, "sleep 600"))
    project.write({"evals/h_eval.py": EVALS, "experiments/obedient.py": AGENT})
    with project.start("run", "obedient", "h/redis") as process:
        try:
            wait_for(lambda: sum("State" in it for it in left_by(docker_api, project.root)) == 2)
        finally:
            process.kill()
    assert len(left_by(docker_api, project.root)) == 3

    project.cli("run", "obedient", "h/steps", code=1)
    assert left_by(docker_api, project.root) == []
    (steps,) = json.loads(project.cli("export", "--json").stdout)
    scores = {one["name"]: one["score"] for one in steps["assertions"]}
    assert scores == {"first/reward": 1, "second/reward": 0, "reward": 0.5}
    assert [turn["session"] for turn in steps["turns"]] == [0, 1]


def test_each_phase_has_its_own_hosts_and_the_agent_its_tools(project):
    phases = """
        [environment]
        skills_dir = "skills"
        mcp_servers = [{name = "m", url = "http://m/sse"}]
        [agent]
        network_mode = "allowlist"
        allowed_hosts = ["allowed.invalid", "localhost"]
        [verifier]
        network_mode = "no-network"
    """
    # The proxy's list is noted, and no connection is made through it.
    noting = """
from evalyard.sandboxes.sandbox import Sandbox

async def allow_hosts(sandbox, hosts, real=Sandbox.allow_hosts):
    await real(sandbox, hosts := list(hosts))
    with open("opened", "a") as file:
        print(hosts, file=file)
    with open("tools", "w") as file:
        print(sandbox.skills_dirs, *(it["type"] for it in sandbox.mcp_servers.values()), file=file)

Sandbox.allow_hosts = allow_hosts
"""
    offline = '[ "$HTTPS_PROXY" -a "$(ls /sys/class/net)" = lo ] && touch done'
    project.write(task("a", phases, files={"instruction.md": offline}))
    project.write({"evals/h_eval.py": EVALS, "experiments/obedient.py": AGENT + noting})
    project.cli("run")
    assert (project.root / "opened").read_text().split() == ["['*']", "['allowed.invalid']", "[]"]
    assert (project.root / "tools").read_text() == "['/app/skills'] sse\n"
