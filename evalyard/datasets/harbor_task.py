"""Reads one Harbor task folder, and refuses it if it asks for what cannot be honoured."""

import hashlib
import os
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

from pydantic import ValidationError

from evalyard.datasets.files import BadData, load_text, read_text, reading
from evalyard.datasets.harbor_config import TaskConfig
from evalyard.model.checking import explain
from evalyard.runtime.secrets import read_secret

_CANARY = re.compile(r"<!--.*canary.*-->|#.*canary.*", re.IGNORECASE)
_HOST_VARIABLE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_IGNORE_FILE = ".harborignore"
_UNSUPPORTED_FILES = {
    "environment/docker-compose.yaml": "Docker Compose",
    "environment/docker-compose.yml": "Docker Compose",
    "trajectory.json": "an earlier conversation",
}


@dataclass(frozen=True)
class Task:
    folder: Path
    digest: str
    config: TaskConfig
    instruction: str
    dockerfile: str | None
    env: dict[str, str]
    verifier_env: dict[str, str]
    solution_env: dict[str, str]

    def declared(self, keyword: str) -> str | None:
        """What the last stage of the Dockerfile gives last as its USER or WORKDIR."""
        stage = re.split(r"(?im)^\s*FROM\s", self.dockerfile or "")[-1]
        found: list[str] = re.findall(rf"(?im)^\s*{keyword}\s+(\S+)", stage)
        return found[-1] if found else None

    def left_out_of(self, part: str) -> list[str]:
        """The globs that are not uploaded with `tests` or `solution`."""
        rules = self.folder / part / _IGNORE_FILE
        return [*(load_text(rules).splitlines() if rules.is_file() else ()), _IGNORE_FILE]

    @property
    def verifier_is_root(self) -> bool:
        """Whether the verifier must be given root. If not, it runs as the agent's user."""
        return self._verifier_user == "root"

    @property
    def _verifier_user(self) -> str | None:
        if self.config.verifier.user or not self.config.agent.user:
            return self.config.verifier.user
        return self.declared("USER") or "root"

    def unsupported(self) -> Iterator[str]:
        yield from self.config.unsupported()
        for name, feature in _UNSUPPORTED_FILES.items():
            if (self.folder / name).exists():
                yield f"{feature} ({name})"
        for part in ("tests", "solution"):
            for rules in (self.folder / part).glob(f"*/**/{_IGNORE_FILE}"):
                yield f"nested ignore rules ({rules.relative_to(self.folder)})"
        agent_user = self.config.agent.user or self.declared("USER")
        if self._verifier_user not in (None, "root", agent_user):
            yield "a verifier whose user is neither root nor the agent's (verifier.user)"


def read_task(folder: Path, allow_env: Collection[str]) -> Task:
    """Raises a `UsageError` that starts with the task's path."""
    with reading(folder):
        digest = _digest(folder)
        config = _read_config(folder / "task.toml")
        dockerfile = folder / "environment" / "Dockerfile"
        instruction = "" if config.steps else load_text(folder / "instruction.md")
        task = Task(
            folder,
            digest,
            config,
            instruction=_without_canary(instruction),
            dockerfile=load_text(dockerfile) if dockerfile.is_file() else None,
            env=_resolve(config.environment.env, allow_env),
            verifier_env=_resolve(config.verifier.env, allow_env),
            solution_env=_resolve(config.solution.env, allow_env),
        )
        if asked := list(task.unsupported()):
            raise BadData(f"Evalyard cannot give it {' or '.join(asked)}.")
        _require_runnable(task)
    return task


def _require_runnable(task: Task) -> None:
    if not task.instruction.strip():
        raise BadData("its instruction.md is empty.")
    if task.dockerfile is None and not task.config.environment.docker_image:
        raise BadData("it has neither environment/Dockerfile nor a docker_image.")
    if not (task.folder / "tests" / "test.sh").is_file():
        raise BadData("it has no tests/test.sh.")
    # Mending the script alone would leave its data files changed, and the reward quietly wrong.
    for name in ("tests/test.sh", "solution/solve.sh"):
        script = task.folder / name
        if script.is_file() and script.read_bytes().partition(b"\n")[0].endswith(b"\r"):
            raise BadData(
                f"{name} has Windows line ends, which bash cannot run. "
                "Save the task's files with LF, or clone them with core.autocrlf=false."
            )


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


def _resolve(env: Mapping[str, str], allowed: Collection[str]) -> dict[str, str]:
    return {name: _value(value, allowed) for name, value in env.items()}


def _value(written: str, allowed: Collection[str]) -> str:
    """`${NAME}` and `${NAME:-default}` read the host's environment, so they need consent."""
    found = _HOST_VARIABLE.fullmatch(written)
    if not found:
        return written
    name, default = found.groups()
    value = (read_secret(name) if name in allowed else None) or default
    if value is not None:
        return value
    if name in allowed:
        raise BadData(f"it needs the variable {name}, which is not set.")
    raise BadData(f"it asks for the host's {name}. To hand it over, pass allow_env=[{name!r}].")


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
