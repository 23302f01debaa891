import io
import json
import tarfile
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalyard.datasets import load_harbor_tasks
from evalyard.datasets.harbor_artifacts import Collected, _unpack, as_stored
from evalyard.datasets.harbor_config import AgentTable
from evalyard.datasets.harbor_environment import Permissions
from evalyard.datasets.harbor_task import ignored_in, read_task
from evalyard.datasets.harbor_verifier import parse_ctrf, parse_rewards
from evalyard.model.errors import UsageError
from evalyard.sandboxes import local_sandbox, modal_sandbox
from evalyard.sandboxes.globs import globs
from evalyard.sandboxes.uploads import Member
from tests.harbor.tasks import task
from tests.support import REPOSITORY

COMPOSE = "environment/docker-compose.yaml"
MCP = '[[environment.mcp_servers]]\nname = "m"\nurl = "http://m/sse"'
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
        ours = read_task(folder, Permissions())
        environment = ours.config.environment
        assert json.loads(line) == [
            *(ours.steps[0].instruction, ours.config.verifier.timeout_sec, environment.cpus),
            *(
                environment.memory_mb or environment.memory,
                "no-network" if environment.baseline == () else "public",
            ),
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
        (task("a", "[environment]\ngpus = 1"), "GPUs"),
        (task("a", "[verifier.environment]\ngpus = 1"), "GPUs"),
        (task("a", '[environment]\ntpu = {type = "v4", topology = "2x2"}'), "TPU"),
        (task("a", '[environment]\nos = "windows"'), "windows"),
        (task("a", '[[steps]]\nname = "one"'), "steps/one/instruction.md: no such file"),
        (task("a", '[[steps]]\nname = "../.."'), "a folder in steps/"),
        (task("a", '[[environment.mcp_servers]]\nname = "m"'), "Give a url"),
        (task("a", f'{MCP}\nheaders = {{A = "Bearer ${{WORD}}"}}'), "allow_env=['WORD']"),
        (task("a", '[environment]\nallowed_hosts = ["http://a"]'), "allowed_hosts"),
        (task("a", files={COMPOSE: "services: {a: {devices: []}}"}), "allow_compose=['devices']"),
        (task("a", files={COMPOSE: "services: {a: {user: $PATH}}"}), "allow_env=['PATH']"),
        (task("a", files={"trajectory.json": "{}"}), "not an ATIF trajectory"),
        (task("a", '[verifier]\nenv = {K = "${SOME_KEY}"}'), "allow_env=['SOME_KEY']"),
        (task("a", "[agent"), "task.toml: it is not TOML"),
        (task("a", "[agent]\ntimeout_sec = -1"), "agent.timeout_sec is -1"),
        (task("a", '[environment]\nmemory = "lots"'), 'such as "2G"'),
        (task("a", None), "task.toml: no such file"),
        (task("a", files={"instruction.md": "# canary\n"}), "instruction.md is empty"),
        (task("a", files={"tests/test.sh": "#!/bin/bash\r\ntrue\r\n"}), "Windows line ends"),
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
    assert read_task(project.root / "tasks/a", Permissions()).environment.backend.env == {
        "A": "grey",
        "B": "plain",
    }
    assert (
        read_task(
            project.root / "tasks/a", Permissions(allow_env=("COLOUR",))
        ).environment.backend.env["A"]
        == "the host's"
    )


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


VERIFIERS_AS_HARBOR_READS = """
import json, sys
from harbor.models.task.task import Task
from harbor.models.task.verifier_mode import resolve_verifier_environment_definition as resolve
for folder in sys.argv[1:]:
    task = Task(folder)
    found = [resolve(task.config, task.paths, step) for step in task.config.steps or [None]]
    found = [it and [it.config.docker_image, it.config.cpus, it.bundled_tests] for it in found]
    print(json.dumps(found))
"""


def test_each_verifier_runs_where_harbor_would_run_it(project, harbor):
    steps = {f"steps/{name}/instruction.md": "Go." for name in "ab"}
    tomls = [
        '[environment]\ncpus = 3\n[verifier]\nenvironment_mode = "separate"',
        '[environment]\ndocker_image = "agent"\n[verifier.environment]\ncpus = 2',
        '[verifier.environment]\ndocker_image = "judge"',
        '[verifier.environment]\n[[steps]]\nname = "a"\nverifier.environment_mode = "shared"\n'
        '[[steps]]\nname = "b"\nverifier.environment.cpus = 2',
        '[[steps]]\nname = "a"\n[[steps]]\nname = "b"\nverifier.environment.docker_image = "b"',
    ]
    builds = [{}, {"tests/Dockerfile": "FROM a"}, {"steps/b/tests/Dockerfile": "FROM a"}]
    for number, (toml, files) in enumerate(product(tomls, builds)):
        project.write(task(number, toml, files=steps | files))
    folders = sorted((project.root / "tasks").iterdir())
    theirs = harbor(VERIFIERS_AS_HARBOR_READS, *folders).splitlines()
    for folder, line in zip(folders, theirs, strict=True):
        verifiers = [step.verifier for step in read_task(folder, Permissions()).steps]
        assert json.loads(line) == [
            it.separate and [it.separate.backend.image, it.separate.backend.cpus, not it.tests]
            for it in verifiers
        ], folder


def test_an_earlier_conversation_comes_before_the_instruction(project):
    earlier = json.dumps({"steps": [{"step_id": 1, "source": "user", "message": "I am Ada."}]})
    project.write(task("a", files={"trajectory.json": earlier}))
    (step,) = read_task(project.root / "tasks/a", Permissions()).steps
    assert step.instruction.index("I am Ada.") < step.instruction.index("Make /app/done.")


def test_only_a_prebuilt_task_follows_the_experiment_to_a_provider(load):
    prebuilt = '[environment]\ndocker_image = "a"\ncpus = 2'
    evals = load(task("built") | task("a", prebuilt) | task("b", prebuilt, files={COMPOSE: "{}"}))
    there = {name: it.sandbox.adapted_to(modal_sandbox()) for name, it in evals.items()}
    assert {name: it.name for name, it in there.items()} == {
        "built": "docker",
        "a": "modal",
        "b": "docker",
    }
    assert (there["a"].image, there["a"].cpus, there["a"].declared.workdir) == ("a", 2, "/app")
    assert evals["a"].sandbox.adapted_to(local_sandbox()).name == "docker"


def test_an_allowlist_never_opens_this_hosts_own_addresses():
    entries = [
        "a.example",
        "10.0.0.0/8",
        "0.0.0.0/0",
        "localhost",
        "127.0.0.1",
        "::1",
        "64.0.0.0/2",
    ]
    assert AgentTable(allowed_hosts=entries).allowed_hosts == ("a.example", "10.0.0.0/8", "*")


def test_nested_ignore_rules_apply_below_their_folder(project):
    project.write({"t/.harborignore": "*.bak", "t/d/.harborignore": "# no\n!keep.bak\n/top\nany"})
    ignored = globs(*ignored_in(project.root / "t"))
    paths = ["a.bak", "keep.bak", "d/keep.bak", "d/top", "d/e/top", "d/e/any", "any"]
    assert [*filter(ignored.match, paths)] == ["a.bak", "keep.bak", "d/top", "d/e/any"]


def test_no_artifact_leads_out_of_its_folder_and_a_long_one_keeps_both_ends():
    links = {"in": "file", "d/up": "../file", "out": "../x", "far": "/tests", "here": "."}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name in ("./file", "../file", "/file", "here/below", *links):
            info = tarfile.TarInfo(name)
            if name in links:
                info.type, info.linkname = tarfile.SYMTYPE, links[name]
            archive.addfile(info)
    assert [it.path for it in _unpack(packed.getvalue())] == ["file", "in", "d/up", "here"]
    files = [Member("log", b"start" + b"." * 2**23 + b"end"), Member("bin", b"\0\1")]
    log, binary = as_stored([Collected("/out", "/out", True, files)], "step")
    assert (log.path, log.text[:5], log.text[-3:]) == ("step/out/log", "start", "end")
    assert (len(log.text) < log.size, binary.base64) == (True, "AAE=")


@given(
    st.recursive(
        st.none() | st.text(max_size=3) | st.integers() | st.just("passed"),
        lambda inner: (
            st.lists(inner, max_size=2)
            | st.dictionaries(st.sampled_from(["name", "status", "duration", "message"]), inner)
        ),
    )
)
def test_no_ctrf_report_breaks_the_grading(tests):
    found = parse_ctrf(json.dumps({"results": {"tests": tests}}).encode())
    assert not any(test.required for test in found)
