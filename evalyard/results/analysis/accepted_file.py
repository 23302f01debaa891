"""The file in which a project keeps its known failures. People read, review and edit it."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from evalyard.model.base import InputModel
from evalyard.model.checking import build
from evalyard.model.errors import UsageError
from evalyard.project.source_code import normalised

FILE = "evalyard_accepted.yaml"
_NEW = """\
# Known failures, written by `evalyard accept`. Commit this file.
# To take an acceptance back, delete its assertion or its eval.
experiments: {}
"""


class AcceptedEval(InputModel):
    """While the eval has this hash, its history starts at this run and these failures are known."""

    assertions: tuple[str, ...] = ()
    run_id: str
    eval_hash: str

    @field_validator("assertions")
    @classmethod
    def _in_standard_layout(cls, assertions: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(requoted, assertions))


class AcceptedSuite(InputModel):
    history_from: str = ""
    """The run at which `accept --all` started every eval's history again."""
    evals: dict[str, AcceptedEval] = Field(default_factory=dict)


class AcceptedFile(InputModel):
    experiments: dict[str, AcceptedSuite] = Field(default_factory=dict)
    carried_over: tuple[str, ...] = ()
    """The first release's decisions that are in this file now, and are not read again."""

    def suite(self, experiment: str) -> AcceptedSuite:
        return self.experiments.get(experiment) or AcceptedSuite()


def requoted(assertion: str) -> str:
    """With its strings quoted as this version of Python does, and any number after it kept."""
    text, *number = re.split(r"(?= #\d+$)", assertion)
    return normalised(text) + "".join(number) if re.search("[\"']", text) else assertion


def read(root: Path) -> AcceptedFile:
    return parse(root / FILE) if (root / FILE).exists() else AcceptedFile()


def parse(source: Path | str) -> AcceptedFile:
    """The file at a path, or with this text."""
    return build(AcceptedFile, FILE, _without_blanks(_load(source, "base") or {}))


@contextmanager
def editing(root: Path) -> Iterator[Any]:
    """The file's content as plain mappings. It is written back whole, with its comments."""
    document = _load(root / FILE if (root / FILE).exists() else _NEW, "rt")
    yield document
    text = io.StringIO()
    yaml = _yaml("rt")
    yaml.width = 10_000
    yaml.dump(document, text)
    draft = root / f".{FILE}.new"
    try:
        draft.write_text(text.getvalue(), encoding="utf-8")
        draft.replace((root / FILE).resolve())
    except OSError as error:
        raise UsageError(f"{FILE} cannot be written: {error}") from None


def section(parent: Any, key: str) -> Any:
    """The mapping under this key, which is added if it is missing or empty."""
    if not parent.get(key):
        parent[key] = {}
    return parent[key]


def _load(source: Path | str, kind: str) -> Any:
    from ruamel.yaml.error import YAMLError

    try:
        document = _yaml(kind).load(source.read_bytes() if isinstance(source, Path) else source)
    except (YAMLError, OSError) as error:
        raise UsageError(f"{FILE} cannot be read: {error}") from None
    if document and not isinstance(document, dict):
        raise UsageError(f"{FILE} must be a mapping with the key `experiments`.")
    return document or _yaml(kind).load(_NEW)


def _yaml(kind: str) -> Any:
    from ruamel.yaml import YAML

    return YAML(typ=kind)


def _without_blanks(value: Any) -> Any:
    """Deleting the last item of a list or a mapping leaves its key with no value."""
    if not isinstance(value, dict):
        return value
    return {k: _without_blanks(v) for k, v in value.items() if v != "" or k == "eval_hash"}
