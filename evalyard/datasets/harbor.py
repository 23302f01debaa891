"""Turns a folder of Harbor tasks, the format of Terminal-Bench, into evals."""

from collections.abc import Collection
from pathlib import Path

from pydantic_core import to_jsonable_python

from evalyard.authoring.definitions import Eval
from evalyard.datasets.files import BadData, StrPath, reading
from evalyard.datasets.harbor_task import Task, read_task
from evalyard.datasets.harbor_trial import HarborTrial
from evalyard.model.errors import UsageError, did_you_mean
from evalyard.runtime.inputs import tracking
from evalyard.sandboxes.backends.docker import docker_sandbox
from evalyard.sandboxes.protocol import Backend

_DEFAULT_MEMORY_MB = 4096
_OVERHEAD = 300
"""Seconds for what none of a task's own limits covers."""


def load_harbor_tasks(
    path: StrPath,
    *,
    exclude: Collection[str] = (),
    allow_env: Collection[str] = (),
    network: bool | str = True,
) -> dict[str, Eval]:
    """An eval for each task in the folder, by its path there. Assign it to a name in an eval file.

    `allow_env` lists the host's variables that tasks may read. `network` is the Docker network of
    the tasks that ask for one.
    """
    if isinstance(exclude, str) or isinstance(allow_env, str):
        raise UsageError("load_harbor_tasks: exclude= and allow_env= each take a list of names.")
    evals, refusals = {}, {}
    # Each eval holds its own task's digest, so that editing one task leaves the others unchanged.
    with tracking():
        for name, folder in _folders(path, exclude).items():
            try:
                evals[name] = _as_eval(read_task(folder, allow_env), network)
            except UsageError as refusal:
                refusals[name] = str(refusal)
    if refusals:
        mend = f"To go on without, pass exclude={sorted([*exclude, *refusals])}."
        raise UsageError("\n".join([*refusals.values(), mend]))
    return evals


def _folders(path: StrPath, exclude: Collection[str]) -> dict[str, Path]:
    with reading(path) as root:
        found = {task.relative_to(root).as_posix(): task for task in _tasks_in(root)}
        if "." in found:
            found = {root.resolve().name: root}
        for name in set(exclude) - set(found):
            raise BadData(f"it has no task {name!r} to exclude.{did_you_mean(name, found)}")
        kept = {name: folder for name, folder in found.items() if name not in exclude}
        if not kept:
            raise BadData("it holds no Harbor task, which is a folder with a task.toml.")
    return kept


def _tasks_in(folder: Path) -> list[Path]:
    """A task that lacks its task.toml is found too, so that it is refused and not left out."""
    if any((folder / name).exists() for name in ("task.toml", "instruction.md")):
        return [folder]
    inner = (path for path in sorted(folder.iterdir()) if not path.name.startswith("."))
    return [task for path in inner if path.is_dir() for task in _tasks_in(path)]


def _as_eval(task: Task, network: bool | str) -> Eval:
    config, trial = task.config, HarborTrial(task)
    healthcheck = config.environment.healthcheck
    build = config.environment.build_timeout_sec
    waits = (build, config.agent.timeout_sec, config.verifier.timeout_sec, _OVERHEAD)
    tags = config.metadata.get("tags")
    workdir = config.environment.workdir or task.declared("WORKDIR")
    return Eval(
        test=trial.test,
        setup=trial.setup,
        solution=trial.solve if (task.folder / "solution" / "solve.sh").is_file() else None,
        sandbox=_backend(task, network),
        timeout=sum(waits) + (healthcheck.longest if healthcheck else 0),
        description=config.task.description or None,
        tags=(*config.task.keywords, *map(str, tags if isinstance(tags, list) else ())),
        metadata=to_jsonable_python(config.metadata) | {"task_digest": task.digest},
        # The workdir may then be the whole file system, which is too much to take a diff of.
        diff_ignore=("*",) if workdir in (None, "/") else None,
    )


def _backend(task: Task, network: bool | str) -> Backend:
    environment = task.config.environment
    return docker_sandbox(
        image=environment.docker_image,
        dockerfile=None if environment.docker_image else task.folder / "environment" / "Dockerfile",
        image_defaults=True,
        user=task.config.agent.user,
        workdir=environment.workdir,
        build_timeout=environment.build_timeout_sec,
        cpus=environment.cpus,
        memory=f"{environment.memory_mb or environment.memory or _DEFAULT_MEMORY_MB}m",
        env=task.env,
        network=environment.network == "public" and network,
    )
