"""The plan: everything about a run, resolved once and passed on whole."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalyard.authoring.definitions import Config, Eval, Experiment
from evalyard.model.run import RunSettings
from evalyard.model.settings import JudgeSettings


@dataclass(frozen=True)
class Project:
    root: Path
    config: Config
    store: str
    """An absolute folder or an fsspec URL."""


@dataclass(frozen=True, slots=True)
class Case:
    """One discovered eval: a definition, with one of its rows if it has any."""

    id: str
    definition: Eval
    file: str
    """Relative to the project root."""
    arguments: tuple[Any, ...]
    """What the test takes after `t`: the row, or nothing."""
    row_hash: str | None
    eval_hash: str


@dataclass(frozen=True, slots=True)
class PlannedEval:
    case: Case
    timeout: float
    timeout_origin: str
    judge: JudgeSettings
    sandbox: Any
    """The backend, or `None` for a remote agent."""
    fingerprint: str

    @property
    def id(self) -> str:
        return self.case.id


@dataclass(frozen=True)
class ExperimentPlan:
    id: str
    definition: Experiment
    settings: RunSettings
    evals: tuple[PlannedEval, ...]
    filtered: bool = False

    @property
    def attempts(self) -> int:
        return len(self.evals) * self.settings.runs


@dataclass(frozen=True)
class Plan:
    run_id: str
    project: Project
    experiments: tuple[ExperimentPlan, ...]
    keep_sandbox: bool = False
    classify: bool = False
    sources: dict[str, str] = field(default_factory=dict)
    """The text of each eval file, by relative path."""
