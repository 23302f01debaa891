"""Times an attempt that uploads 50 files, makes one send and runs five commands.

    python benchmarks/sandboxes.py [--attempts 30] [--image evalyard-test:latest] [local] [docker]

Evalyard's figure is the stored duration of attempts that `evalyard run` makes one at a time, from
asking for the sandbox to having stopped it. Meanwhile the next one starts, and the files of the
last local one are removed. It exits with 1 if a target is missed.
"""

import argparse
import io
import json
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

FILES = {f"src/module_{n}.py": f"VALUE = {n}\n" * 100 for n in range(50)}
SEND = "echo 'VALUE = 0' >> src/module_1.py"
COMMANDS = ["ls src", "cat src/module_1.py", "grep -rc VALUE src", "wc -l src/*", "test -d src"]
GIT = "git --git-dir=/tmp/checkpoints --work-tree=. -c user.name=x -c user.email=x"
CHECKPOINT = f"{GIT} add -A && {GIT} commit -qm checkpoint"

EVAL = f"""
from evalyard import define_eval

@define_eval
async def test(t):
    await t.sandbox.upload_directory("fixture")
    await t.send({SEND!r})
    t.sandbox.file_changed("src/module_1.py")
    for command in {COMMANDS!r}:
        assert (await t.sandbox.run_shell(command)).exit_code == 0
"""
EXPERIMENT = """
from evalyard import define_experiment, define_sandbox_agent, sandboxes

@define_sandbox_agent
async def agent(input, ctx):
    await ctx.sandbox.run_shell(input.text)
    return "Done."

experiment = define_experiment(agent=agent, sandbox=sandboxes.{backend})
"""


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def with_evalyard(backend: str, attempts: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        experiment = EXPERIMENT.format(backend=backend)
        write(Path(folder), {"evals/edit_eval.py": EVAL, "experiments/one.py": experiment})
        write(Path(folder, "evals/fixture"), FILES)

        def evalyard(*words: str) -> bytes:
            return subprocess.check_output([sys.executable, "-m", "evalyard", *words], cwd=folder)

        evalyard("run", f"--runs={attempts}", "--no-early-exit", "--max-concurrency=1", "--quiet")
        query = "select duration_s from attempts where outcome = 'passed'"
        rows = json.loads(evalyard("sql", query, "--json"))
    assert len(rows) == attempts
    return median(row["duration_s"] for row in rows) * 1000


def timed(work: Callable[[], None], times: int) -> float:
    durations = []
    for _ in range(times):
        start = time.perf_counter()
        work()
        durations.append(time.perf_counter() - start)
    return median(durations) * 1000


def archive(files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, text in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(text)
            tar.addfile(info, io.BytesIO(text.encode()))
    return buffer.getvalue()


def with_the_sdk(image: str, uploads: list[dict[str, str]], attempts: int) -> float:
    import docker

    client = docker.from_env()
    steps = [f"{GIT} init -q && {CHECKPOINT}", SEND, f"{CHECKPOINT} && {GIT} diff HEAD~", *COMMANDS]

    def attempt() -> None:
        container = client.containers.run(
            image, "sleep 600", detach=True, network_mode="none", working_dir="/workspace"
        )
        try:
            for files in uploads:
                container.put_archive("/workspace", archive(files))
            for step in steps:
                assert container.exec_run(["bash", "-c", step]).exit_code == 0
        finally:
            container.remove(force=True)

    return timed(attempt, attempts)


def on_local(attempts: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), FILES)

        def commands() -> None:
            for command in (SEND, *COMMANDS):
                subprocess.check_output(["bash", "-c", command], cwd=folder)

        bare = timed(commands, attempts)
    ours = with_evalyard("local_sandbox()", attempts)
    print(f"local: {ours:.0f} ms an attempt; the commands alone take {bare:.0f} ms")
    print(f"  added: {ours - bare:.0f} ms (target: at most 60)")
    return ours - bare <= 60


def on_docker(image: str, attempts: int) -> bool:
    ours = with_evalyard(f"docker_sandbox({image!r}, network=False)", attempts)
    few = max(attempts // 5, 1)
    plain = with_the_sdk(image, [{name: text} for name, text in FILES.items()], few)
    packed = with_the_sdk(image, [FILES], few)
    print(f"docker: {ours:.0f} ms an attempt")
    print(f"  SDK, a call for each file: {plain:.0f} ms; ratio {ours / plain:.2f}")
    print(f"  SDK, all files in one call: {packed:.0f} ms; ratio {ours / packed:.2f} (target: 0.5)")
    return ours <= packed / 2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["local", "docker"])
    parser.add_argument("--attempts", type=int, default=30)
    parser.add_argument("--image", default="evalyard-test:latest")
    options = parser.parse_args()
    runs = {
        "local": lambda: on_local(options.attempts),
        "docker": lambda: on_docker(options.image, options.attempts),
    }
    met = [runs[name]() for name in options.backends]
    sys.exit(0 if all(met) else 1)
