"""Turns a folder of Harbor tasks, the format of Terminal-Bench, into evals."""

from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic_core import to_jsonable_python

from evalyard.authoring.definitions import Eval
from evalyard.datasets.files import BadData, StrPath, reading
from evalyard.datasets.harbor_environment import Permissions
from evalyard.datasets.harbor_task import Task, read_task
from evalyard.datasets.harbor_trial import HarborTrial
from evalyard.model.errors import UsageError, did_you_mean
from evalyard.runtime.inputs import tracking

_OVERHEAD = 300
"""Seconds for what none of a step's own limits covers."""


def load_harbor_tasks(
    path: StrPath,
    *,
    exclude: Collection[str] = (),
    allow_env: Collection[str] = (),
    allow_compose: Collection[str] = (),
    network: bool | str = True,
    build_network: str | None = None,
    platform: str | None = None,
) -> dict[str, Eval]:
    """An eval for each task in the folder, by its path there. Assign it to a name in an eval file.

    Args:
        path: A task, or a folder with tasks at any depth, from the project root.
        exclude: Tasks to leave out, by their paths in that folder.
        allow_env: The host's variables that tasks may read.
        allow_compose: Settings of their Compose files which may reach the host.
        network: The Docker network of the tasks that ask for one. `False` closes every task's.
        build_network: The network of their builds, as for `docker_sandbox`.
        platform: Their images' platform, such as `"linux/amd64"`.
    """
    if any(isinstance(names, str) for names in (exclude, allow_env, allow_compose)):
        raise UsageError(
            "load_harbor_tasks: exclude=, allow_env= and allow_compose= each take a list of names."
        )
    permissions = Permissions(
        allow_env=tuple(allow_env),
        allow_compose=tuple(allow_compose),
        network=network != "none" and network,
        build_network=build_network,
        platform=platform,
    )
    evals, refusals = {}, {}
    # Each eval holds its own task's digest, so that editing one task leaves the others unchanged.
    with tracking():
        for name, folder in _folders(path, exclude).items():
            try:
                evals[name] = _as_eval(read_task(folder, permissions))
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


def _as_eval(task: Task) -> Eval:
    config, trial = task.config, HarborTrial(task)
    tags = config.metadata.get("tags")
    return Eval(
        test=trial.test,
        setup=trial.setup,
        solution=trial.solve if all(step.solution for step in task.steps) else None,
        sandbox=task.environment.backend,
        timeout=sum(_time_limits(task)),
        description=config.task.description or None,
        tags=(*config.task.keywords, *map(str, tags if isinstance(tags, list) else ())),
        metadata=to_jsonable_python(config.metadata) | {"task_digest": task.digest},
    )


def _time_limits(task: Task) -> Iterator[float]:
    environment = task.config.environment
    yield environment.build_timeout_sec
    for check in filter(None, [environment.healthcheck, *(it.healthcheck for it in task.steps)]):
        yield check.longest
    for step in task.steps:
        yield from (step.timeout, step.verifier.timeout, _OVERHEAD)
        yield from (hook.timeout_sec for hook in step.collect)
        if step.verifier.separate:
            yield step.verifier.separate.table.build_timeout_sec
