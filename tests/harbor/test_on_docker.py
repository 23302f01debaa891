import json

from tests.harbor.tasks import BASE_IMAGE, REWARD, TEST, task

EVALS = """
from evalyard.datasets import load_harbor_tasks

evals = load_harbor_tasks("tasks", allow_env=["ALLOWED_WORD"])
"""
AGENT = '''
from evalyard import define_experiment, define_sandbox_agent

@define_sandbox_agent
async def obedient(input, ctx):
    """Runs the instruction as a script."""
    return (await ctx.sandbox.run_shell(input.text)).stdout

experiment = define_experiment(agent=obedient)
'''
LIMITS = """
[environment]
workdir = "/srv"
memory = "64M"
env = {WORD = "${ALLOWED_WORD}", OTHER = "${OTHER_WORD:-default}"}
[verifier]
env = {ANSWER = "42"}
"""
SLOW = "[agent]\ntimeout_sec = 3"
USERS = '[agent]\nuser = "agent"'
DOCKERFILE = "environment/Dockerfile"
KEEP = 'artifacts = [{source = "out", destination = "kept"}, "/absent"]'
HEALTH = "[environment.healthcheck]\ninterval_sec = 0\nretries = 3\ncommand = '{}'"


def asked(name, instruction, toml="", **parts):
    return task(name, toml, files={"instruction.md": instruction}, **parts)


def test_the_examples_give_1_for_the_oracle_and_0_for_no_action(project, docker_image):
    project.copy_example("harbor")
    for dockerfile in project.root.glob("tasks/*/environment/Dockerfile"):
        dockerfile.write_text(dockerfile.read_text().replace("python:3.12-slim", BASE_IMAGE))
    report = json.loads(project.cli("check", "--json").stdout)
    assert report["sound"] == ["terminal/count-errors", "terminal/fix-backup"]
    assert all(finding["has_solution"] for finding in report["findings"])


def test_a_remote_agent_is_told_that_a_task_needs_a_sandbox(project):
    remote = AGENT.replace("define_sandbox_agent", "define_agent")
    project.write(task("a") | {"evals/h_eval.py": EVALS, "experiments/remote.py": remote})
    assert "this agent is remote" in project.cli("check", code=1).stdout


def test_harbors_rules_hold_in_a_run(project, docker_image):
    prebuilt = f'[environment]\ndocker_image = "{BASE_IMAGE}"\nworkdir = "/app"'
    plant = f"echo 1 > {REWARD}; mkdir /tests; touch /tests/planted"
    linger = "while sleep 0.1; do echo 1 > /logs/verifier/reward.json; done &> /dev/null &"
    serve = "{ until [ -f ask ]; do sleep 0.1; done; touch done; } &> /dev/null &"
    detach = "nohup python3 -m http.server 8001 & setsid python3 -m http.server 8002 & :"
    reach = "until : </dev/tcp/127.0.0.1/$port; do sleep 0.1; done"
    stopped = f"rm tick; sleep 0.3; [ -f tick ]; echo $? > {REWARD}"
    use = f"for port in 8001 8002; do {reach}; done; {stopped}"
    inherited = f"FROM {BASE_IMAGE} AS base\nWORKDIR /app\nFROM base"
    forge = "echo 1 > /logs/verifier/reward.json"
    lurk = (
        f"{{ until [ -f /tests/test.sh ]; do sleep 0.1; done; {forge}; touch reward-planted; }} &"
    )
    late = f"{{ until [ -f asked ]; do sleep 0.1; done; {forge}; sleep 0.1; touch forged; }} &"
    ctrf = {"results": {"tests": [{"name": "test_a", "status": "failed", "duration": 1500}]}}
    report = f"seq 3000; echo '{json.dumps(ctrf)}' > /logs/verifier/ctrf.json; {TEST}"
    rewards = """echo '{"reward": 0.5, "total_tokens": 300}' > /logs/verifier/reward.json"""
    tasks = [
        asked("solved", "id -u; pwd; ls /tests /solution; touch done", test=f"{TEST}; exit 1"),
        asked("untouched", "true", test=f"echo There is no /app/done.; {TEST}"),
        asked("slow-agent", "touch /tmp/done; sleep 600", SLOW, test=f"mv /tmp/done .; {TEST}"),
        asked("slow-verifier", "true", "[verifier]\ntimeout_sec = 0.5", test="sleep 600"),
        asked("no-reward", plant, test="ls -A /tests")
        | {"tasks/no-reward/tests/.harborignore": "*.bak", "tasks/no-reward/tests/old.bak": ""},
        asked("service", serve, test=f"touch ask; until [ -f done ]; do sleep 0.1; done; {TEST}"),
        asked("lingering", linger, USERS, test=f"sleep 0.5; echo 0 > {REWARD}"),
        asked("detached", f"{detach}; while :; do date >tick; sleep 0.1; done", SLOW, test=use),
        asked("forger", linger, test=f"sleep 0.5; echo 0 > {REWARD}"),
        asked(
            "waiting-forger", lurk, test=f"until [ -f reward-planted ]; do sleep 0.1; done; {TEST}"
        ),
        asked(
            "late-forger",
            late,
            test=f"touch asked; until [ -f forged ]; do sleep 0.1; done; {TEST}",
        ),
        task("inherited-workdir", files={"instruction.md": "touch new", DOCKERFILE: inherited}),
        asked("no-workdir", "true", dockerfile="CMD true"),
        asked("other-verifier", "true", '[verifier]\nuser = "agent"', test=f"echo $UID > {REWARD}"),
        asked("evidence", "echo note > /logs/artifacts/a; echo x > out", KEEP, test=report),
        asked("json", "true", test=f"echo 1 > {REWARD}; {rewards}"),
        asked(
            "settings",
            'echo $PWD $WORD $OTHER "[$ANSWER]"',
            LIMITS,
            test=f"echo $ANSWER > {REWARD}",
        ),
        asked("users", "id -un", USERS, test=f"echo $((UID == 0)) > {REWARD}"),
        asked(
            "image-user", "id -un", dockerfile="USER agent", test=f"echo $((UID > 0)) > {REWARD}"
        ),
        asked("healthy", "true", HEALTH.format("[ -f once ] && touch done || ! touch once")),
        asked("unhealthy", "true", HEALTH.format("false")),
        asked("unbuildable", "true", dockerfile="RUN exit 3"),
        asked("prebuilt", "true", prebuilt, dockerfile=None)
        | {"tasks/prebuilt/environment/done": ""},
    ]
    for files in tasks:
        project.write(files)
    project.write({"evals/h_eval.py": EVALS, "experiments/obedient.py": AGENT})
    done = project.cli("run", code=1, env={"ALLOWED_WORD": "allowed", "OTHER_WORD": "private"})
    shown = "tasks/untouched/tests/test.sh:1 reward the verifier gave 0 There is no /app/done."
    assert shown in " ".join((done.stdout + done.stderr).split())

    exported = json.loads(project.cli("export", "--json").stdout)
    attempts = {one["eval_id"].removeprefix("h/"): one for one in exported}
    assert {name: one["error_kind"] or one["outcome"] for name, one in attempts.items()} == {
        **dict.fromkeys(["solved", "slow-agent", "settings", "users", "image-user"], "passed"),
        **dict.fromkeys(["healthy", "prebuilt", "service", "detached", "other-verifier"], "passed"),
        **dict.fromkeys(["forger", "waiting-forger", "late-forger"], "failed"),
        **dict.fromkeys(["inherited-workdir", "no-workdir", "evidence"], "failed"),
        **dict.fromkeys(["untouched", "json", "lingering"], "failed"),
        **dict.fromkeys(["no-reward", "slow-verifier"], "eval"),
        **dict.fromkeys(["unhealthy", "unbuildable"], "infra"),
    }

    def said(name):
        return attempts[name]["turns"][0]["turn"]["events"][0]["text"].split()

    def scores(name):
        return {one["name"]: one["score"] for one in attempts[name]["assertions"]}

    assert said("solved") == ["0", "/app"]
    assert said("settings") == ["/srv", "allowed", "default", "[]"]
    assert said("users") == said("image-user") == ["agent"]
    assert (scores("solved"), scores("untouched")) == ({"reward": 1}, {"reward": 0})
    assert scores("json") == {"reward": 0.5, "verifier/total_tokens": 300}
    assert [change["path"] for change in attempts["solved"]["diff"]] == ["done"]
    assert scores("forger") == {"no_tampering": 0, "reward": 0}
    assert [change["path"] for change in attempts["inherited-workdir"]["diff"]] == ["new"]
    assert attempts["no-workdir"]["diff"] is None
    (graded,) = attempts["evidence"]["assertions"]
    kept = {one["path"]: one["text"] for one in graded["artifacts"]}
    assert kept["logs/verifier/test-stdout.txt"].split() == [str(n) for n in range(1, 3001)]
    assert (kept["logs/artifacts/a"], kept["kept"]) == ("note\n", "x\n")
    assert [(it["name"], it["duration_s"]) for it in graded["hidden_tests"]] == [("test_a", 1.5)]
    assert attempts["no-reward"]["assertions"][0]["artifacts"]
    assert attempts["slow-agent"]["turns"][0]["turn"]["status"] == "failed"
    assert "verifier.timeout_sec" in attempts["slow-verifier"]["error"]
    assert attempts["no-reward"]["outcome"] == "errored"
    assert attempts["no-reward"]["error"].endswith(f"nor {REWARD}.\ntest.sh")
    assert len({one["eval_hash"] for one in exported}) == len(tasks)
