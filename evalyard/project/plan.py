"""The plan: everything about a run, resolved once and passed on whole."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

from evalyard.adapters.agent import Agent
from evalyard.authoring.definitions import Config, Eval, Experiment
from evalyard.model.base import InputModel
from evalyard.model.run import RunSettings
from evalyard.model.scores import PASS_RATE
from evalyard.model.settings import JudgeSettings
from evalyard.project.identity import Identity, identify

if TYPE_CHECKING:
    from evalyard.project.footprint import Footprint

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_SHARDS_ON_A_WORK_POOL = 4


def _a_metric(value: Any) -> Any:
    if isinstance(value, bool):
        return PASS_RATE if value else None
    return value


class Request(InputModel):
    """What a command or a deployment run asks for. It is small and JSON, so it can travel."""

    selector: str | None = None
    filters: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    runs: PositiveInt | None = None
    max_concurrency: PositiveInt | None = None
    timeout: Positive | None = None
    budget: Positive | None = None
    early_exit: bool | None = None
    strict: bool | None = None
    confirm: bool | None = None
    against: Annotated[str, Field(min_length=1)] | None = None
    race: Annotated[Annotated[str, Field(min_length=1)] | None, BeforeValidator(_a_metric)] = None
    """The metric to race on. `True` stands for the pass rate."""
    keep_sandbox: bool = False
    classify: bool = False
    record: bool = False
    replay: bool = False
    processes: PositiveInt | None = None
    work_pool: str | None = None

    @property
    def shards(self) -> int:
        """How many shards make the attempts. It is 0 when they run in this process."""
        if self.work_pool:
            return self.processes or _SHARDS_ON_A_WORK_POOL
        return self.processes if self.processes and self.processes > 1 else 0


@dataclass(frozen=True)
class Project:
    root: Path
    config: Config
    store: str
    """An absolute folder or an fsspec URL."""
    preloaded: frozenset[str] = frozenset()
    """The project files that the caller had imported before, and that the run shares with it."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The environment as it was before `.env` and the project's code added to it."""

    @cached_property
    def identity(self) -> Identity:
        """What tells it from other projects, the same in every clone and on every worker."""
        return identify(self.root, self.config.name)


@dataclass(frozen=True, slots=True)
class Case:
    """One discovered eval: a definition, with one of its rows if it has any."""

    id: str
    position: int
    """Its place among all the project's evals, in discovery order."""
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
    footprint: "Footprint"

    @property
    def id(self) -> str:
        return self.case.id


Wanted = tuple[PlannedEval, int]
"""An attempt to make: its eval and its number."""


@dataclass(frozen=True)
class ExperimentPlan:
    id: str
    definition: Experiment
    settings: RunSettings
    evals: tuple[PlannedEval, ...]
    filtered: bool = False
    replaced_usd: dict[tuple[str, int], float] = field(default_factory=dict)
    """What the rows that a resumed run replaces had cost, by eval id and attempt."""
    from_memory: bool = False
    """Some of its code was not read from files by this run, so the cache cannot vouch for it."""
    in_files: bool = True
    """Another process can load it: neither it nor any of its evals was given as an object."""

    @property
    def agent(self) -> Agent:
        return self.definition.agent

    @property
    def source(self) -> str:
        """The file that defines it, from the project's root."""
        return f"experiments/{self.settings.matrix or self.id}.py"

    @property
    def payer(self) -> str:
        """Whose budget it spends."""
        return self.settings.sweep or self.id

    @property
    def attempts(self) -> int:
        return len(self.evals) * self.settings.runs

    def only(self, ids: Container[str]) -> "ExperimentPlan":
        evals = tuple(each for each in self.evals if each.id in ids)
        return replace(self, evals=evals, filtered=self.filtered or len(evals) < len(self.evals))


@dataclass(frozen=True)
class Plan:
    run_id: str
    project: Project
    experiments: tuple[ExperimentPlan, ...]
    request: Request = field(default_factory=Request)
    sources: dict[str, str] = field(default_factory=dict)
    """The text of each eval file, by relative path."""

    def with_reporter(self, reporter: object) -> "Plan":
        config = self.project.config
        config = config.model_copy(update={"reporters": [*config.reporters, reporter]})
        return replace(self, project=replace(self.project, config=config))
