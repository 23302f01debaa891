"""One experiment's part in a run."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from evalyard.model.against import BaseComparison, Bisection
from evalyard.model.base import StoredModel
from evalyard.model.scores import ScoreChange

RunStatus = Literal[
    "running", "completed", "interrupted", "halted", "budget", "killed", "eliminated"
]


class RunSettings(StoredModel):
    """An experiment's settings, resolved."""

    agent: str
    revision: str | None = None
    description: str | None = None
    model: str | None = None
    reasoning_effort: str | None = None
    flags: dict[str, Any] = Field(default_factory=dict)
    sandbox: str | None = None
    runs: int = 1
    early_exit: bool = False
    min_pass_rate: float = 1.0
    timeout: float = 600
    max_concurrency: int = 16
    limits: dict[str, int] = Field(default_factory=dict)
    budget: float | None = None
    strict: bool = False
    confirm: bool = False
    against: str | None = None
    at_least: dict[str, float] = Field(default_factory=dict)
    at_most: dict[str, float] = Field(default_factory=dict)
    matrix: str | None = None
    """The group that it is a cell of."""
    race: str | None = None
    """The metric that it was raced on."""

    @property
    def sweep(self) -> str | None:
        """The experiments of a run that have the same one share their concurrency and budget."""
        return "--race" if self.race else self.matrix


class Findings(StoredModel):
    """What `--confirm` or `--against` established. `excused` failures do not fail the run."""

    regressed: tuple[str, ...] = ()
    excused: tuple[str, ...] = ()
    accepted: tuple[str, ...] = ()
    """Those of the excused that were accepted as failing, rather than shown to be flaky."""
    never_passed: tuple[str, ...] = ()
    """They failed, have no pass in their history and were not accepted."""
    undecided: tuple[str, ...] = ()
    """Their reruns gave no evidence or were cut short, so their failures stand."""
    suite_dropped: bool = False
    """Its pass rate fell, or one of `scores_dropped` did."""
    scores_dropped: dict[str, ScoreChange] = Field(default_factory=dict)
    new_failures: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By accepted eval, the assertions that failed and were not accepted."""


class RunRecord(StoredModel):
    """A row of `runs`. Run ids sort by starting time."""

    run_id: str
    experiment: str
    project: str | None = None
    """The project's id. The first release stored none."""
    project_name: str | None = None
    status: RunStatus = "running"
    stop_message: str | None = None
    started_at: datetime
    ended_at: datetime | None = None
    git_commit: str | None = None
    git_branch: str | None = None
    git_base: str | None = None
    """The branch that `git_branch` is to be merged into. On the default branch they are equal."""
    git_base_commit: str | None = None
    """Where it left that branch."""
    git_dirty: bool | None = None
    """Tracked files had changes that were not committed."""
    flow_run_id: str | None = None
    flow_run_url: str | None = None
    settings: RunSettings
    eval_ids: tuple[str, ...]
    """The evals that it set out to run, in discovery order."""
    filtered: bool = False
    """The command left out some of the experiment's evals."""
    reused: int = 0
    """How many evals came from the cache."""
    timeout_override: float | None = None
    """The `--timeout` that it was given, which `--resume` keeps."""
    rescored_from: str | None = None
    replayed: bool = False
    """Its model calls were answered from recordings."""
    findings: Findings | None = None
    base: BaseComparison | None = None
    """What `--against` found."""
    bisection: Bisection | None = None
    """What `bisect` found. Such a run has only probes, and no `eval_ids`."""

    @property
    def is_history(self) -> bool:
        """Whether it shows how the agent behaved at the time, so that later runs can rest on it."""
        if self.status == "eliminated":
            return False
        return self.rescored_from is None and self.bisection is None and not self.replayed

    @property
    def is_whole(self) -> bool:
        """Whether it is history in which every eval ran afresh, so that it stands for the suite."""
        return self.is_history and self.status == "completed" and not (self.filtered or self.reused)
