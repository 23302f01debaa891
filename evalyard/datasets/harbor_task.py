"""Reads one Harbor task folder into its steps, each with all the settings that apply to it."""

import hashlib
import json
import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from evalyard.datasets.files import BadData, load_text, read_text, reading
from evalyard.datasets.harbor_config import (
    AgentTable,
    ArtifactTable,
    CollectHook,
    Healthcheck,
    Hosts,
    StepTable,
    TaskConfig,
    VerifierTable,
)
from evalyard.datasets.harbor_environment import Environment, Permissions, is_defined_in
from evalyard.model.checking import explain

IGNORE_FILE = ".harborignore"
_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.IGNORECASE)
Table = TypeVar("Table", AgentTable, VerifierTable)


@dataclass(frozen=True)
class Verifier:
    tests: tuple[Path, ...]
    """The folders that are merged into /tests. There are none if its image has the tests."""
    script: Path
    user: str | None
    timeout: float
    env: dict[str, str]
    hosts: Hosts
    separate: Environment | None


@dataclass(frozen=True)
class Step:
    """A task without `[[steps]]` has one, whose name is empty."""

    name: str
    instruction: str
    user: str | None
    timeout: float
    hosts: Hosts
    workdir: Path | None
    healthcheck: Healthcheck | None
    solution: Path | None
    collect: tuple[CollectHook, ...]
    artifacts: tuple[ArtifactTable, ...]
    verifier: Verifier
    min_reward: dict[str, float]


@dataclass(frozen=True)
class Task:
    folder: Path
    digest: str
    config: TaskConfig
    environment: Environment
    steps: tuple[Step, ...]
    mcp_servers: dict[str, dict[str, Any]]
    solution_env: dict[str, str]


def read_task(folder: Path, permissions: Permissions) -> Task:
    """Raises a `UsageError` that starts with the task's path."""
    with reading(folder):
        digest = _digest(folder)
        config = _read_config(folder / "task.toml")
        reader = _StepReader(folder, digest, config, permissions)
        steps = tuple(map(reader.read, config.steps or [None]))
        phases = [step.hosts for step in steps]
        phases += [step.verifier.hosts for step in steps if not step.verifier.separate]
        environment = Environment(
            config.environment,
            folder / "environment",
            task=folder,
            digest=digest,
            user=steps[0].user,
            phases=phases,
            permissions=permissions,
        )
        servers = dict(_mcp_servers(config, permissions))
        solution_env = permissions.resolve(config.solution.env)
        return Task(folder, digest, config, environment, steps, servers, solution_env)


def ignored_in(folder: Path) -> list[str]:
    """The rules of every `.harborignore` in the folder, as globs from its top."""
    patterns = []
    for file in sorted(folder.rglob(IGNORE_FILE), key=lambda path: len(path.parts)):
        inner = "".join(f"/{part}" for part in file.parent.relative_to(folder).parts)
        for line in load_text(file).splitlines():
            if line.strip() and not line.startswith("#"):
                rule = line.removeprefix("!")
                depth = "" if "/" in rule.rstrip("/ ") else "**/"
                patterns.append(f"{line.removesuffix(rule)}{inner}/{depth}{rule.lstrip('/')}")
    return [*patterns, IGNORE_FILE]


@dataclass(frozen=True)
class _StepReader:
    """What a step does not set or hold itself, it takes from its task."""

    folder: Path
    digest: str
    config: TaskConfig
    permissions: Permissions

    def read(self, given: StepTable | None) -> Step:
        config = self.config
        table = given or StepTable(name="only")
        own = self.folder / "steps" / table.name if given else self.folder
        agent = _over(table.agent, config.agent)
        instruction = _without_canary(load_text(own / "instruction.md"))
        if not instruction.strip():
            raise BadData(f"its {self._named(own / 'instruction.md')} is empty.")
        if (own / "trajectory.json").is_file() and given in (None, *config.steps[:1]):
            instruction = _earlier_conversation(own / "trajectory.json") + instruction
        solve = self._script(own, "solution/solve.sh")
        least = table.min_reward
        return Step(
            name=table.name if given else "",
            instruction=instruction,
            user=agent.user,
            timeout=agent.timeout_sec,
            hosts=agent.hosts(otherwise=config.environment.baseline),
            workdir=own / "workdir" if given and (own / "workdir").is_dir() else None,
            healthcheck=table.healthcheck,
            solution=solve and solve.parent,
            collect=(*config.verifier.collect, *table.verifier.collect),
            artifacts=(*config.artifacts, *table.artifacts),
            verifier=self._verifier(table.verifier, own),
            min_reward={"reward": least} if isinstance(least, float) else least or {},
        )

    def _verifier(self, given: VerifierTable, own: Path) -> Verifier:
        config = self.config
        table = _over(given, config.verifier)
        tests = tuple(dict.fromkeys(it / "tests" for it in (self.folder, own)))
        script = self._script(own, "tests/test.sh")
        separate = None
        hosts = table.hosts(otherwise=config.environment.baseline)
        if (given.mode or config.verifier.mode) == "separate":
            settings = table.environment or config.environment
            hosts = table.hosts(otherwise=settings.baseline)
            folder, image = self.folder / "environment", config.environment.docker_image
            sources = [(given, own)] if config.steps else []
            for verifier, top in [*sources, (config.verifier, self.folder)]:
                named = verifier.environment and verifier.environment.docker_image
                if named or is_defined_in(top / "tests"):
                    folder, image, tests = top / "tests", named or None, ()
                    break
            separate = Environment(
                settings.model_copy(update={"docker_image": image}),
                folder,
                task=self.folder,
                digest=self.digest,
                user=table.user,
                phases=[hosts],
                permissions=self.permissions,
            )
        if tests and not script:
            raise BadData(f"it has no {self._named(own / 'tests/test.sh')}.")
        return Verifier(
            tests=tuple(folder for folder in tests if folder.is_dir()),
            script=script or self.folder / "task.toml",
            user=table.user,
            timeout=table.timeout_sec,
            env=self.permissions.resolve(config.verifier.env | given.env),
            hosts=hosts,
            separate=separate,
        )

    def _script(self, own: Path, name: str) -> Path | None:
        script = next((it / name for it in (own, self.folder) if (it / name).is_file()), None)
        # Mending the script alone would leave its data files changed, and the reward quietly wrong.
        if script and script.read_bytes().partition(b"\n")[0].endswith(b"\r"):
            raise BadData(
                f"{self._named(script)} has Windows line ends, which bash cannot run. "
                "Save the task's files with LF, or clone them with core.autocrlf=false."
            )
        return script

    def _named(self, path: Path) -> Path:
        return path.relative_to(self.folder)


def _over(own: Table, inherited: Table) -> Table:
    return inherited.model_copy(update={name: getattr(own, name) for name in own.model_fields_set})


def _mcp_servers(
    config: TaskConfig, permissions: Permissions
) -> Iterator[tuple[str, dict[str, Any]]]:
    """As an agent's `mcp_servers=` takes them."""
    for server in config.environment.mcp_servers:
        if server.transport == "stdio":
            yield server.name, {"command": server.command, "args": list(server.args)}
        else:
            kind = "sse" if server.transport == "sse" else "http"
            headers = {name: permissions.expand(text) for name, text in server.headers.items()}
            yield server.name, {"type": kind, "url": server.url, "headers": headers}


def _earlier_conversation(path: Path) -> str:
    """An ATIF trajectory as text, since an agent's own session cannot be filled from outside."""
    shown = ("source", "message", "tool_calls", "observation")
    try:
        steps = json.loads(load_text(path))["steps"]
        lines = [{key: step[key] for key in shown if key in step} for step in steps]
    except (ValueError, KeyError, TypeError):
        raise BadData(f"its {path.name} is not an ATIF trajectory.") from None
    conversation = "\n".join(json.dumps(line, ensure_ascii=False) for line in lines)
    return f"<conversation_so_far>\n{conversation}\n</conversation_so_far>\n\n"


def _read_config(path: Path) -> TaskConfig:
    with reading(path) as file:
        try:
            return TaskConfig.model_validate(tomllib.loads(read_text(file)))
        except tomllib.TOMLDecodeError as error:
            raise BadData(f"it is not TOML: {error}.") from None
        except ValidationError as error:
            raise BadData(explain(error, TaskConfig)) from None


def _without_canary(instruction: str) -> str:
    """Harbor hides the leading comments that mark a benchmark as not for training."""
    lines = dropwhile(lambda line: _CANARY.fullmatch(line.strip()), instruction.split("\n"))
    return "\n".join(dropwhile(lambda line: not line.strip(), lines))


def _digest(folder: Path) -> str:
    """Covers every name, content and executable bit. A link must not lead out of the folder."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if path.is_symlink():
            if not Path(os.path.realpath(path)).is_relative_to(folder.resolve()):
                raise BadData(f"{name} is a link to something outside the task.")
            content = os.readlink(path)
        elif path.is_file() and "__pycache__" not in name.parts:
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
            content += "x" * bool(path.stat().st_mode & 0o100)
        else:
            continue
        digest.update(os.fsencode(f"{name}\0{content}\0"))
    return digest.hexdigest()
