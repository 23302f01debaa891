"""Reads a Compose file through Docker Compose, which is shown nothing of the host."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Any

from evalyard.model.errors import UsageError
from evalyard.runtime.root import project_relative
from evalyard.runtime.secrets import read_secret
from evalyard.sandboxes.backends import compose_rules
from evalyard.sandboxes.backends.compose_rules import Request, is_inside, services_of
from evalyard.sandboxes.backends.docker_plugins import find_plugin

MAIN = "main"
"""The service that is the sandbox."""
MAIN_IMAGE = "evalyard-main"
"""Stands for the sandbox's own image until that is known."""

_LARGEST_FILE = 2**20
_SECONDS_TO_READ = 60
_HOME = re.compile(r"(?:^|/)(~(?:/.*)?)$")
_WITHOUT_DEFAULT = re.compile(r"\$\$|\$(\w+)|\$\{(\w+)(?::?\?|\})")


@dataclass(frozen=True, kw_only=True)
class ComposeFile:
    """A Compose file, and what it is allowed."""

    path: Path
    root: Path = field(repr=False)
    """The folder that it may take files from."""
    allow: tuple[str, ...] = ()
    """The settings that the user consented to."""
    allow_env: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """What `${NAME}` gives, besides the host's variables in `allow_env`."""
    main: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Settings of the service `main`, which the file's own are merged over."""

    def screen(self) -> None:
        """Refuses what can be seen without Compose, which would read the files that are named."""
        self._require_consent(self._screen(self.path, set()))

    @cached_property
    def model(self) -> dict[str, Any]:
        """The file in Compose's long form. Raises `UsageError` for what lacks consent."""
        self.screen()
        model = self._resolve()
        self._require_consent(compose_rules.requests(model, self.root))
        return model

    @cached_property
    def values(self) -> dict[str, str]:
        allowed = {name: value for name in self.allow_env if (value := read_secret(name))}
        return {**allowed, **self.variables}

    def _screen(self, path: Path, seen: set[Path]) -> Iterator[Request]:
        seen.add(path.resolve())
        for written in _documents(path):
            yield from compose_rules.unknown_settings(written)
            for service in services_of(written).values():
                self._require_variables(service)
                for setting, name in _files_named(service):
                    name = Template(name).safe_substitute(self.values)
                    file = path.parent / name
                    # With any of these, Compose would look elsewhere than the name says.
                    if re.search(r"[$~:@]|^github\.com/", name) or not is_inside(file, self.root):
                        yield Request(setting, f"the file {name}")
                    elif setting == "extends" and file.resolve() not in seen:
                        yield from self._screen(file, seen)

    def _require_variables(self, service: Mapping[Any, Any]) -> None:
        """A variable that Compose would have taken from the host must not be silently blank."""
        wanted = {a or b for text in _texts(service) for a, b in _WITHOUT_DEFAULT.findall(text)}
        environment = service.get("environment")
        if isinstance(environment, dict):
            wanted |= {str(name) for name, value in environment.items() if value is None}
        elif isinstance(environment, list):
            wanted |= set(map(str, environment))
        if withheld := sorted((wanted & os.environ.keys()) - {*self.values, *self.allow_env}):
            raise UsageError(
                f"{project_relative(self.path)} asks for the host's {', '.join(withheld)}. "
                f"To agree, pass allow_env={[*self.allow_env, *withheld]}."
            )

    def _require_consent(self, requests: Iterable[Request]) -> None:
        if asked := sorted({one for one in requests if one.setting not in self.allow}):
            settings = sorted({*self.allow, *(one.setting for one in asked)})
            raise UsageError(
                f"{project_relative(self.path)} asks for what could reach beyond its containers: "
                f"{'; '.join(one.what for one in asked)}. "
                f"If you trust it with this host, pass allow_compose={settings}."
            )

    def _resolve(self) -> dict[str, Any]:
        """Variables go in a file, since one such as LD_PRELOAD would act on Compose itself."""
        with tempfile.TemporaryDirectory() as folder:
            base, values = Path(folder, "base.yaml"), Path(folder, "values.env")
            base.write_text(dump({"services": {MAIN: {"image": MAIN_IMAGE, **self.main}}}))
            lines = (f"{name}={_quoted(value)}\n" for name, value in self.values.items())
            values.write_text("".join(lines), "utf-8")
            argv = [compose_program(), "-p", "evalyard", f"--project-directory={self.path.parent}"]
            for file in (self.path.parent / ".env", values):
                if file.is_file() and (file == values or is_inside(file, self.root)):
                    argv.append(f"--env-file={file}")
            argv += [f"--file={base}", f"--file={self.path}", "config", "--format=json"]
            try:
                done = subprocess.run(argv, env={}, capture_output=True, timeout=_SECONDS_TO_READ)
            except subprocess.TimeoutExpired:
                raise UsageError(f"Docker Compose took too long to read {self.path}.") from None
        if done.returncode:
            problem = done.stderr.decode(errors="replace").strip()
            raise UsageError(f"Docker Compose cannot read {project_relative(self.path)}: {problem}")
        model: dict[str, Any] = json.loads(done.stdout.replace(b"$$", b"$"))
        for service in model["services"].values():
            for mount in service.get("volumes", ()):
                # With no HOME to go by, Compose takes `~` for a folder beside the file.
                if mount["type"] == "bind" and (home := _HOME.search(mount["source"])):
                    mount["source"] = os.path.expanduser(home[1])
        return model


def compose_program() -> str:
    if program := find_plugin("compose"):
        return program
    raise UsageError("Side services need Docker Compose 2 or newer, which is not installed.")


def dump(model: Mapping[str, Any]) -> str:
    """As a Compose file in which no variable is expanded."""
    return json.dumps(model, ensure_ascii=False).replace("$", "$$")


def _quoted(value: str) -> str:
    return '"' + re.sub(r'([\\"$])', r"\\\1", value) + '"'


def _documents(path: Path) -> list[dict[Any, Any]]:
    from ruamel.yaml import YAML
    from ruamel.yaml.constructor import SafeConstructor
    from ruamel.yaml.error import YAMLError

    class Constructor(SafeConstructor):
        """Reads Compose's `!reset` and `!override` as if they were not there."""

    def untagged(constructor: Any, node: Any) -> Any:
        return getattr(constructor, f"construct_{node.id}")(node)

    for tag in ("!reset", "!override"):
        Constructor.add_constructor(tag, untagged)
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = Constructor
    if not path.is_file():
        raise UsageError(f"There is no Compose file at {path}.")
    if path.stat().st_size > _LARGEST_FILE:
        raise UsageError(f"{project_relative(path)} is over 1 MiB, too large for a Compose file.")
    try:
        documents = list(yaml.load_all(path.read_bytes()))
    except (YAMLError, ValueError, RecursionError) as error:
        raise UsageError(f"{project_relative(path)} is not YAML: {error}") from None
    return [document for document in documents if isinstance(document, dict)]


def _files_named(service: Mapping[Any, Any]) -> Iterator[tuple[str, str]]:
    """The files that Compose reads while it loads a service, each with its setting."""
    listed = service.get("env_file") or []
    for entry in listed if isinstance(listed, list) else [listed]:
        yield "env_file", str(entry.get("path") if isinstance(entry, dict) else entry)
    extends = service.get("extends")
    if isinstance(extends, dict) and "file" in extends:
        yield "extends", str(extends["file"])


def _texts(service: Mapping[Any, Any]) -> Iterator[str]:
    """Each string in it. An alias is followed once, since aliases can nest without end."""
    seen = set()
    waiting: list[Any] = [
        value for key, value in service.items() if key not in compose_rules.DROPPED
    ]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list) and id(value) not in seen:
            seen.add(id(value))
            waiting += value.values() if isinstance(value, dict) else value
