import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalyard.datasets import load_harbor_tasks
from evalyard.datasets.harbor_task import read_task
from evalyard.datasets.harbor_trial import parse_rewards
from evalyard.model.errors import UsageError
from tests.harbor.tasks import task
from tests.support import REPOSITORY

AS_HARBOR_READS = """
import json, sys
from harbor.models.task.task import Task
for folder in sys.argv[1:]:
    assert Task.is_valid_dir(folder), folder
    task = Task(folder)
    environment = task.config.environment
    print(json.dumps([
        task.instruction, task.config.verifier.timeout_sec, environment.cpus,
        environment.memory_mb, environment.network_mode.value,
    ]))
"""


@pytest.fixture
def load(project):
    def load(files, **options):
        return load_harbor_tasks(project.write(files).root / "tasks", **options)

    return load


def test_tasks_are_read_as_harbor_reads_them(project, harbor):
    old = 'version = "1.0"\n[environment]\nmemory = "1.5G"\nallow_internet = false\nunknown = 1'
    canary = "<!-- a CANARY line -->\n# canary GUID\n\n# Title\n# canary that stays\n"
    project.write(task("old", old, files={"instruction.md": canary}))
    folders = [*(REPOSITORY / "examples/harbor/tasks").iterdir(), project.root / "tasks/old"]
    for folder, line in zip(folders, harbor(AS_HARBOR_READS, *folders).splitlines(), strict=True):
        ours = read_task(folder, ())
        environment = ours.config.environment
        assert json.loads(line) == [
            *(ours.instruction, ours.config.verifier.timeout_sec, environment.cpus),
            *(environment.memory_mb or environment.memory, environment.network),
        ]


def test_each_task_has_its_own_settings(load):
    toml = """
        [task]
        name = "org/a"
        description = "The first."
        keywords = ["shell"]
        [metadata]
        tags = ["easy"]
        written = 2026-01-02
        [agent]
        timeout_sec = 5000
        [environment]
        network_mode = "no-network"
    """
    evals = load(task("a", toml) | task("set/b", solve=None))
    a, b = evals["a"], evals["set/b"]
    assert (a.description, a.tags) == ("The first.", ("shell", "easy"))
    assert a.metadata["written"] == "2026-01-02"
    assert a.timeout > 5000 + 600
    assert (bool(a.sandbox.network), bool(b.sandbox.network)) == (False, True)
    assert (bool(a.solution), bool(b.solution)) == (True, False)


def test_the_path_may_be_one_task(project):
    assert list(load_harbor_tasks(project.write(task("a")).root / "tasks/a")) == ["a"]


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (task("a", '[[steps]]\nname = "one"', test=None), "several steps"),
        (task("a", "[environment]\ngpus = 1"), "GPUs"),
        (task("a", '[environment]\ntpu = {type = "v4", topology = "2x2"}'), "TPU"),
        (task("a", '[environment]\nos = "windows"'), "windows"),
        (task("a", '[[environment.mcp_servers]]\nname = "m"'), "MCP servers"),
        (task("a", '[environment]\nskills_dir = "/skills"'), "skills_dir"),
        (task("a", '[environment]\nnetwork_mode = "allowlist"'), "allowlist"),
        (task("a", '[agent]\nnetwork_mode = "no-network"'), "changes between phases"),
        (task("a", "[verifier.environment]"), "separate verifier"),
        (task("a", '[[verifier.collect]]\ncommand = "true"'), "collect hooks"),
        (task("a", '[verifier]\nuser = "judge"'), "verifier.user"),
        (task("a", files={"environment/docker-compose.yaml": ""}), "Docker Compose"),
        (task("a", files={"trajectory.json": "{}"}), "trajectory.json"),
        (task("a", '[verifier]\nenv = {K = "${SOME_KEY}"}'), "allow_env=['SOME_KEY']"),
        (task("a", "[agent"), "task.toml: it is not TOML"),
        (task("a", "[agent]\ntimeout_sec = -1"), "agent.timeout_sec is -1"),
        (task("a", '[environment]\nmemory = "lots"'), 'such as "2G"'),
        (task("a", None), "task.toml: no such file"),
        (task("a", files={"instruction.md": "# canary\n"}), "instruction.md is empty"),
        (task("a", files={"tests/test.sh": "#!/bin/bash\r\ntrue\r\n"}), "Windows line ends"),
        (task("a", files={"tests/data/.harborignore": "*"}), "tests/data/.harborignore"),
        (task("a", test=None), "no tests/test.sh"),
        (task("a", dockerfile=None), "neither environment/Dockerfile nor"),
        (task("a", files={"instruction.md": None}), "instruction.md: no such file"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(load, files, named):
    with pytest.raises(UsageError, match=r"(?s)tasks/a.*exclude=\['a'\]") as refusal:
        load(files | task("fine"))
    assert named in str(refusal.value)
    assert list(load({}, exclude=["a"])) == ["fine"]


def test_a_wrong_path_or_name_is_explained(load, project):
    with pytest.raises(UsageError, match="no such file"):
        load({})
    with pytest.raises(UsageError, match="holds no Harbor task"):
        load({"tasks/README.md": ""})
    with pytest.raises(UsageError, match="Did you mean 'alpha'"):
        load(task("alpha"), exclude=["alpah"])


def test_a_link_out_of_the_task_is_refused(load, project):
    project.write(task("a", files={"instruction.md": None}) | {"private.txt": "mine"})
    (project.root / "tasks/a/instruction.md").symlink_to(project.root / "private.txt")
    with pytest.raises(UsageError, match=r"instruction\.md is a link to something outside"):
        load({})


def test_a_host_variable_needs_consent_even_when_it_has_a_default(project, monkeypatch):
    monkeypatch.setenv("COLOUR", "the host's")
    project.write(task("a", '[environment]\nenv = {A = "${COLOUR:-grey}", B = "plain"}'))
    assert read_task(project.root / "tasks/a", ()).env == {"A": "grey", "B": "plain"}
    assert read_task(project.root / "tasks/a", ["COLOUR"]).env["A"] == "the host's"


def test_editing_a_task_changes_its_hash_alone(project):
    def hashes():
        evals = load_harbor_tasks(project.root / "tasks")
        return {name: eval.metadata["task_digest"] for name, eval in evals.items()}

    project.write(task("a") | task("b"))
    seen = [hashes()]
    for edit in (
        lambda: project.write({"tasks/a/tests/test.sh": "true"}),
        lambda: project.write({"tasks/a/environment/data/new.txt": ""}),
        lambda: (project.root / "tasks/a/environment/data/new.txt").chmod(0o755),
    ):
        edit()
        seen.append(hashes())
    assert (len({one["a"] for one in seen}), len({one["b"] for one in seen})) == (4, 1)


@pytest.mark.parametrize("text", ["", "nan", "Infinity", "1e999", "yes", "{}", '{"a": "1"}', "[1]"])
@pytest.mark.parametrize("path", ["reward.txt", "reward.json"])
def test_a_reward_must_be_a_finite_number(path, text):
    with pytest.raises(ValueError, match="a finite number is needed"):
        parse_rewards(path, text)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_finite_reward_is_read(number):
    assert parse_rewards("reward.txt", f" {number}\n") == {"reward": number}
    assert parse_rewards("reward.json", json.dumps({"a": number})) == {"a": number}
