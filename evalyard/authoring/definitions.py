"""`define_eval`, `define_experiment` and `define_config`."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, overload

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    StrictBool,
    StrictStr,
    model_validator,
)

from evalyard.adapters.agent import Agent
from evalyard.authoring.matrix import SETTINGS, as_matrix, combinations
from evalyard.model.base import InputModel
from evalyard.model.checking import build, keywords_of
from evalyard.model.errors import UsageError
from evalyard.model.scores import PASS_RATE
from evalyard.model.settings import (
    MOST_ATTEMPTS,
    Count,
    JudgeSettings,
    Limits,
    RateLimit,
    TelemetrySettings,
)
from evalyard.model.usage import Price
from evalyard.scoring.arguments import key_variable

Test = Callable[..., Awaitable[Any]]
Amount = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]
Bounds = dict[StrictStr, Annotated[float, Field(strict=True, allow_inf_nan=False)]]
_CALLBACKS = ("on_run_start", "on_eval_complete", "on_run_complete")


def _an_agent(value: Any) -> Any:
    if not isinstance(value, Agent):
        raise ValueError("Decorate it with @define_agent, or call a factory such as chat_agent()")
    return value


def _a_backend(value: Any) -> Any:
    if value is not None and (isinstance(value, type) or not hasattr(value, "open")):
        raise ValueError("Give a sandbox backend, such as local_sandbox() with its brackets")
    return value


def _a_reporter(value: Any) -> Any:
    if isinstance(value, type) or not any(hasattr(value, name) for name in _CALLBACKS):
        raise ValueError(f"A reporter is an object with one of {', '.join(_CALLBACKS)}")
    return value


def _as_rows(value: Any) -> Any:
    if isinstance(value, str | bytes | Path | Mapping) or not isinstance(value, Iterable | None):
        raise ValueError('Give an iterable of rows, such as load_rows("data/cases.csv")')
    rows = value if isinstance(value, list | None) else list(islice(value, MOST_ATTEMPTS + 1))
    if rows and len(rows) > MOST_ATTEMPTS:
        raise ValueError(f"It has more than {MOST_ATTEMPTS:,} rows")
    return rows


def _an_async_test(value: Any) -> Any:
    if not inspect.iscoroutinefunction(value):
        raise ValueError("Write it as `async def test(t)`")
    return value


def _reachable(bounds: dict[str, float]) -> dict[str, float]:
    if not 0 <= bounds.get(PASS_RATE, 0) <= 1:
        raise ValueError("A pass rate is a share from 0 to 1, such as 0.82")
    return bounds


def _a_judge(judge: JudgeSettings) -> JudgeSettings:
    key_variable(judge.api_key_env)
    return judge


Judge = Annotated[JudgeSettings, AfterValidator(_a_judge)]
SandboxBackend = Annotated[Any, AfterValidator(_a_backend)]
Reporters = Sequence[Annotated[Any, AfterValidator(_a_reporter)]]


class Eval(InputModel):
    """What is tested. It never names an agent or a model."""

    test: Annotated[Test, BeforeValidator(_an_async_test)]
    description: StrictStr | None = None
    tags: tuple[StrictStr, ...] = ()
    metadata: dict[str, JsonValue] = Field(default_factory=dict)
    rows: Annotated[Any, BeforeValidator(_as_rows)] = None
    key: StrictStr | Callable[[Any], Any] | None = None
    judge: Judge | None = None
    timeout: Amount | None = None
    reporters: Reporters = ()
    setup: Callable[[Any], Any] | None = None
    diff_ignore: tuple[StrictStr, ...] | None = None
    solution: Annotated[Agent, BeforeValidator(_an_agent)] | Callable[..., Any] | None = None
    sandbox: SandboxBackend = None
    """This eval's own sandbox, which wins over the experiment's."""
    offline: StrictBool = False
    """Its sandbox has no network, whatever the backend's options say."""


class Experiment(InputModel):
    """How evals are run: one agent, one model, one set of flags, a repeat count.

    With a `matrix` it stands for a group of experiments, one for each combination of its values.
    """

    agent: Annotated[Agent, BeforeValidator(_an_agent)]
    description: StrictStr | None = None
    model: StrictStr | None = None
    reasoning_effort: StrictStr | None = None
    flags: dict[str, JsonValue] = Field(default_factory=dict)
    evals: Sequence[StrictStr] | Callable[[str], bool] | None = None
    runs: Count = 1
    early_exit: StrictBool = False
    min_pass_rate: Annotated[Amount, Field(le=1)] = 1.0
    at_least: Annotated[Bounds, AfterValidator(_reachable)] = Field(default_factory=dict)
    """The least that the suite's pass rate, or the mean of a named score or metric, may be."""
    at_most: Annotated[Bounds, AfterValidator(_reachable)] = Field(default_factory=dict)
    """The most that a metric, or an attempt's cost, tokens or latency, may be."""
    timeout: Amount | None = None
    sandbox: SandboxBackend = None
    max_concurrency: Count | None = None
    limits: Limits = Field(default_factory=dict)
    budget: Amount | None = None
    attempt_budget: Amount | None = None
    schedule: Any = None
    confirm: StrictBool = False
    matrix: Any = None
    """Each axis's values, in a list or in a dict that names them. The axes `agent`, `model` and
    `reasoning_effort` set those fields, and any other sets the flag of its name."""

    @model_validator(mode="before")
    @classmethod
    def _read_matrix(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("matrix") is None:
            return fields
        matrix = as_matrix(fields["matrix"])
        _, first = next(combinations(matrix))
        agent = {"agent": first["agent"]} if "agent" in first else {}
        return {**agent, **fields, "matrix": matrix}

    def cells(self) -> "dict[str, Experiment]":
        """The experiments that its `matrix` stands for, by name."""
        cells = {}
        for name, values in combinations(self.matrix):
            settings = {key: values.pop(key) for key in SETTINGS if key in values}
            fields = dict(self) | settings | {"flags": self.flags | values, "matrix": None}
            cells[name] = build(Experiment, f"define_experiment: the cell {name}", fields)
        return cells


class Config(InputModel):
    """A project's defaults."""

    name: StrictStr | dict[str, StrictStr] | None = None
    sandbox: SandboxBackend = None
    timeout: Amount | None = None
    max_concurrency: Count | None = None
    limits: Limits = Field(default_factory=dict)
    reporters: Reporters = ()
    workspace: str | Path | None = None
    judge: Judge | None = None
    telemetry: TelemetrySettings | None = None
    pricing: dict[str, Price] = Field(default_factory=dict)
    rate_limits: dict[str, RateLimit] = Field(default_factory=dict)
    replay_noise: tuple[re.Pattern[str], ...] = ()
    deployment_prefix: StrictStr = ""
    store: str | Path = ".evalyard"


@keywords_of(Experiment)
def define_experiment(
    *,
    agent: Agent | None = None,
    description: str | None = None,
    model: str | None = None,
    reasoning_effort: str | None = None,
    flags: Mapping[str, Any] = {},
    matrix: Mapping[str, Any] | None = None,
    evals: Sequence[str] | Callable[[str], bool] | None = None,
    runs: int = 1,
    early_exit: bool = False,
    min_pass_rate: float = 1.0,
    at_least: Mapping[str, float] = {},
    at_most: Mapping[str, float] = {},
    timeout: float | None = None,
    sandbox: Any = None,
    max_concurrency: int | None = None,
    limits: Mapping[str, int] = {},
    budget: float | None = None,
    attempt_budget: float | None = None,
    schedule: Any = None,
    confirm: bool = False,
) -> Experiment:
    """Says how evals are run: with which agent and model, and how often.

    Args:
        agent: What is evaluated. It is required, unless `matrix` has an `agent` axis.
        description: Text for reports.
        model: The agent's model. Default: the agent's own.
        reasoning_effort: Handed to the agent with its model.
        flags: JSON for `ctx.flags` and `t.flags`.
        matrix: Each axis with its values. Every combination becomes an experiment.
        evals: Id prefixes, or a predicate on the id. Default: all.
        runs: Attempts for each eval.
        early_exit: Stop an eval's other attempts once one passes.
        min_pass_rate: The share of an eval's attempts that must pass.
        at_least: Lower bounds on the suite's figures, as in `{"pass_rate": 0.8}`.
        at_most: Upper bounds, as in `{"cost_usd": 0.05}`.
        timeout: Seconds for each attempt.
        sandbox: A backend, such as `local_sandbox()`.
        max_concurrency: The most attempts at once.
        limits: Prefect concurrency limits, by name.
        budget: The most US dollars that one run may spend.
        attempt_budget: The most that one attempt may spend.
        schedule: A cron string or a Prefect schedule, for its deployment.
        confirm: Rerun failures, to tell regressions from flakiness.
    """
    fields = dict(locals())
    if agent is None:
        del fields["agent"]
    return build(Experiment, "define_experiment", fields)


@keywords_of(Config)
def define_config(
    *,
    name: str | Mapping[str, str] | None = None,
    sandbox: Any = None,
    timeout: float | None = None,
    max_concurrency: int | None = None,
    limits: Mapping[str, int] = {},
    reporters: Sequence[Any] = (),
    workspace: str | Path | None = None,
    judge: Mapping[str, Any] | None = None,
    telemetry: Mapping[str, Any] | None = None,
    pricing: Mapping[str, Mapping[str, float | None]] = {},
    rate_limits: Mapping[str, Mapping[str, float | None]] = {},
    replay_noise: Iterable[str | re.Pattern[str]] = (),
    deployment_prefix: str = "",
    store: str | Path = ".evalyard",
) -> Config:
    """Gives a project's defaults.

    Args:
        name: The viewer's heading, or one for each locale.
        sandbox: A backend, such as `local_sandbox()`.
        timeout: Seconds for each attempt. Default: 600.
        max_concurrency: The most attempts at once. Default: 16.
        limits: Prefect concurrency limits, by name.
        reporters: Told of each run and result.
        workspace: A folder that is copied into each sandbox.
        judge: Its `model`, `base_url`, `api_key_env` and `timeout`.
        telemetry: The trace receiver's `host`, `port` and `bind`.
        pricing: For each model, `input_per_mtok`, `output_per_mtok` and optionally
            `cache_read_per_mtok` and `cache_write_per_mtok`, in US dollars.
        rate_limits: For each model or base URL, `requests_per_minute` and `tokens_per_minute`.
        replay_noise: Patterns of text that may differ in a replay.
        deployment_prefix: Keeps this project's deployment names apart from another's.
        store: The folder or fsspec URL of the results.
    """
    return build(Config, "define_config", locals())


@overload
def define_eval(test: Test, /) -> Eval: ...
@overload
def define_eval(
    *,
    description: str | None = None,
    tags: Iterable[str] = (),
    metadata: Mapping[str, Any] = {},
    rows: Iterable[Any] | None = None,
    key: str | Callable[[Any], Any] | None = None,
    judge: Mapping[str, Any] | None = None,
    timeout: float | None = None,
    reporters: Sequence[Any] = (),
    setup: Callable[[Any], Any] | None = None,
    diff_ignore: Iterable[str] | None = None,
    solution: Agent | Callable[..., Any] | None = None,
    sandbox: Any = None,
    offline: bool = False,
) -> Callable[[Test], Eval]: ...
def define_eval(test: Test | None = None, /, **fields: Any) -> Any:
    """Makes an eval from `async def test(t)`, or from `test(t, row)` when it has `rows`.

    Args:
        description: Text for reports. Default: the test's docstring.
        tags: Labels for `--tag`.
        metadata: JSON that is stored with each result.
        rows: A dataset, each row of which becomes an eval.
        key: The column, or a function of the row, that names each row.
        judge: Its own `model`, `base_url`, `api_key_env` or `timeout`, over the config's.
        timeout: Seconds for each attempt.
        reporters: Added to the project's.
        setup: Is given the sandbox before the agent starts, and may return a cleanup function.
        diff_ignore: Globs that replace the diff's default exclusions.
        solution: An agent that should pass, for `evalyard check`.
        sandbox: Its own backend, which wins over the experiment's.
        offline: Its sandbox has no network, whatever the backend's options say.
    """
    if test is None:
        return lambda test: define_eval(test, **fields)
    defined = build(
        Eval, "define_eval", {"description": inspect.getdoc(test), **fields, "test": test}
    )
    if defined.key is not None and defined.rows is None:
        raise UsageError("define_eval: key= names each row's id, so it needs rows= too.")
    arguments = ("t",) if defined.rows is None else ("t", "row")
    try:
        inspect.signature(test).bind(*arguments)
    except TypeError:
        wanted = f"async def {test.__name__}({', '.join(arguments)})"
        having = "without" if defined.rows is None else "with"
        raise UsageError(f"define_eval: an eval {having} rows= is `{wanted}`.") from None
    return defined
