"""Resolves a request into a plan. Each setting is decided here and nowhere else."""

import os
import secrets
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.util import decode_source
from typing import Any

from evalyard.authoring.definitions import Eval, Experiment
from evalyard.model.checking import build
from evalyard.model.errors import UsageError, did_you_mean
from evalyard.model.run import RunSettings
from evalyard.model.scores import LATENCIES, LATENCY, PASS_RATE
from evalyard.model.settings import MOST_ATTEMPTS, JudgeSettings
from evalyard.project.dependencies import Dependencies
from evalyard.project.digests import digest_of_value
from evalyard.project.discovery import discover_evals
from evalyard.project.experiments import Defined, expand, file_of, load_experiments
from evalyard.project.footprint import Footprint
from evalyard.project.loading import CONFIG_FILE
from evalyard.project.objects import Selection
from evalyard.project.plan import Case, ExperimentPlan, Plan, PlannedEval, Project, Request
from evalyard.project.selection import select
from evalyard.runtime.digest import digest
from evalyard.runtime.secrets import remember_environment, remember_variables

DEFAULT_TIMEOUT = 600.0
DEFAULT_CONCURRENCY = 16
_NO_FILE = "<object>"
_VARIABLES = (
    *("runs", "max_concurrency", "timeout", "budget", "early_exit", "strict", "confirm"),
    *("processes", "work_pool"),
)


def make_plan(project: Project, request: Request, selection: Selection | None = None) -> Plan:
    """Without a `selection`, the request's selector chooses among the project's experiments."""
    if not __debug__:
        raise UsageError("`python -O` and PYTHONOPTIMIZE remove assert statements. Run without.")
    selection = selection or Selection(selectors=tuple(filter(None, [request.selector])))
    chosen = _chosen(project, selection)
    if request.against and (base := base_experiment(project, request.against)) in chosen:
        del chosen[base]
        if not chosen:
            raise UsageError(f"--against {base}: an experiment cannot be its own base.")
    given = selection.cases()
    found = discover_evals(project) if request.filters or not given else []
    if twice := {case.id for case in given} & {case.id for case in found}:
        raise UsageError(f"The project has an eval {min(twice)!r} too. Name yours in a dict.")
    filters = (*request.filters, *(case.id for case in given)) if found else ()
    wanted = {case.id for case in filter_cases([*found, *given], filters, request.tags)}
    planner = _Planner(project, request, found, given)
    if selection.has_objects and planner.request.shards:
        raise UsageError(
            "Other processes cannot be given objects. Put the evals and experiments in the "
            "project's files, or leave out `processes` and `work_pool`."
        )
    planned = []
    attempts: Counter[str] = Counter()
    for id, defined in chosen.items():
        planned.append(planner.plan(id, defined, wanted))
        name = defined.matrix or id
        attempts[name] += planned[-1].attempts
        if attempts[name] > MOST_ATTEMPTS:
            more = " or more" if defined.matrix else ""
            raise UsageError(
                f"{name} would make {attempts[name]:,} attempts{more}, and the "
                f"most in one run is {MOST_ATTEMPTS:,}. Lower `runs`, or choose fewer evals."
            )
    experiments = tuple(experiment for experiment in planned if experiment.evals)
    if not experiments:
        names = ", ".join(each.id for each in planned)
        raise UsageError(f"None of the selected evals is in the `evals=` of {names}.")
    remember_environment()  # Again, since the project's modules may have set variables.
    for experiment in experiments:
        remember_variables(experiment.settings.flags)
    used = {each.case.file for experiment in experiments for each in experiment.evals}
    paths = {file: project.root / file for file in sorted(used)}
    sources = {file: decode_source(it.read_bytes()) for file, it in paths.items() if it.is_file()}
    return Plan(new_run_id(), project, experiments, planner.request, sources)


def base_experiment(project: Project, name: str) -> str | None:
    """The experiment that `--against` names by its id or its file, if it names one."""
    id = name.removeprefix("experiments/").removesuffix(".py") if name.endswith(".py") else name
    if (file := file_of(project, id)) is None:
        return None
    found = load_experiments(project, [file])
    if id in found:
        return id
    if file in found:  # Such as the branch `baseline/fix`.
        return None
    hint = did_you_mean(id, found) or f" Name one, such as {next(iter(found))}."
    raise UsageError(f"--against takes one cell of the matrix {file}, and {id} is none.{hint}")


def plan_base(
    project: Project, request: Request, name: str, cases: Sequence[Case]
) -> ExperimentPlan:
    """An experiment over these evals, whichever ones it would choose itself."""
    defined = load_experiments(project, [name]).get(name)
    if defined is None:
        raise UsageError(f"{name} is a group there, and not one experiment.")
    defined = defined._replace(definition=defined.definition.model_copy(update={"evals": None}))
    planned = _Planner(project, request, cases, ()).plan(name, defined, {case.id for case in cases})
    remember_environment()
    remember_variables(planned.settings.flags)
    return planned


def check_race(plan: Plan) -> None:
    """Raises `UsageError` unless the plan's experiments can be raced against each other."""
    request, (first, *others) = plan.request, plan.experiments
    clashes = {
        "--against": request.against,
        "--confirm": request.confirm,
        "--early-exit": request.early_exit,
        "--processes or --work-pool": request.shards,
    }
    for flag in filter(clashes.get, clashes):
        raise UsageError(f"--race does not go with {flag}.")
    if any(f"{each.id}/".startswith(f"{request.race}/") for each in plan.experiments):
        raise UsageError(f"--race takes a metric. Name the group first: run {request.race} --race.")
    if request.race in LATENCIES:
        raise UsageError(f"A race compares eval by eval, which needs a mean: --race {LATENCY}.")
    if not others:
        raise UsageError(f"--race needs a group of experiments, and {first.id} is only one.")
    ids = {each.id for each in first.evals}
    for other in others:
        if other.settings.runs != first.settings.runs:
            raise UsageError(f"{first.id} and {other.id} differ in `runs`. Race them with --runs.")
        for id in ids.symmetric_difference(each.id for each in other.evals):
            raise UsageError(
                f"A race needs the same evals for all, and only one of {first.id} and {other.id} "
                f"has {id}. Name the evals to race on."
            )


def _chosen(project: Project, selection: Selection) -> dict[str, Defined]:
    chosen = {}
    if selection.selectors or not selection.experiments:
        chosen = load_experiments(project, selection.selectors or [None])
    for name, definition in selection.experiments.items():
        given = expand(name, definition, None)
        if twice := given.keys() & chosen:
            raise UsageError(
                f"The project has an experiment {min(twice)!r} too. Name yours in a dict."
            )
        chosen |= given
    return chosen


def new_run_id() -> str:
    now = datetime.now(UTC)
    return f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03}{secrets.token_hex(3)}"


def filter_cases(cases: Sequence[Case], filters: Sequence[str], tags: Sequence[str]) -> list[Case]:
    known = {tag for case in cases for tag in case.definition.tags}
    for tag in set(tags) - known:
        raise UsageError(f"No eval has the tag {tag!r}.{did_you_mean(tag, known)}")
    ids = set(select([case.id for case in cases], filters))
    kept = [c for c in cases if c.id in ids and (not tags or set(tags) & set(c.definition.tags))]
    if not kept:
        raise UsageError(f"No eval under {', '.join(filters)} has the tag {' or '.join(tags)}.")
    return kept


def _with_variables(request: Request) -> Request:
    """Fills what no flag set from the `EVALYARD_*` variables."""
    fields = request.model_dump(exclude_none=True)
    for name in _VARIABLES:
        variable = f"EVALYARD_{name.upper()}"
        if name not in fields and (text := os.environ.get(variable)):
            fields[name] = getattr(build(Request, variable, {name: text}), name)
    return Request(**fields)


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


class _Planner:
    """Plans experiments over the evals that were found in files and those given as objects."""

    def __init__(
        self, project: Project, flags: Request, cases: Sequence[Case], given: Sequence[Case]
    ) -> None:
        self.project = project
        self.config = project.config
        self.flags = flags
        self.request = _with_variables(flags)
        self.cases = cases
        self.given = given
        self.dependencies = Dependencies()
        self._datasets: dict[str, dict[int, object]] = {}
        for case in cases:
            rows = case.definition.rows
            self._datasets.setdefault(case.file, {})[id(rows)] = rows
        self._file_digests: dict[str, str] = {}
        self._offline_backends: dict[int, Any] = {}
        every = (rows for file in self._datasets.values() for rows in file.values())
        self._dataset_files = {str(getattr(rows, "path", "")) for rows in every}
        self._first_digests: dict[str, str] = {}

    def plan(self, name: str, defined: Defined, ids: set[str]) -> ExperimentPlan:
        experiment, file = defined.definition, str(defined.file or _NO_FILE)
        home = defined.matrix or name
        own = [*self._own_cases(home, experiment), *self.given] if self.cases else self.given
        settings = self._settings(experiment, defined.matrix)
        if settings.early_exit and PASS_RATE in settings.at_least | settings.at_most:
            raise UsageError(
                f"{name} has a bound on the pass rate, which early exit leaves unknown. "
                "Run it with --no-early-exit, or remove the bound."
            )
        from_memory = file == _NO_FILE or bool(self.given) or self._uses_preloaded(file)
        basis = self._basis(file, experiment, settings) + "from memory" * from_memory
        resolved: dict[int, tuple[Any, ...]] = {}
        footprints: dict[str, Footprint] = {}
        evals = []
        for case in own:
            if case.id in ids:
                key = id(case.definition)
                if key not in resolved:
                    resolved[key] = self._for_eval(home, experiment, case, basis)
                if case.file not in footprints:
                    footprints[case.file] = Footprint(
                        self.dependencies,
                        (file, str(self.project.root / case.file)),
                        self._dataset_files,
                        self._first_digests,
                        reusable=settings.revision is not None,
                    )
                timeout, origin, judge, sandbox, shared = resolved[key]
                hashes = digest(shared, case.eval_hash), footprints[case.file]
                evals.append(PlannedEval(case, timeout, origin, judge, sandbox, *hashes))
        filtered = len(evals) < len(own) or (bool(self.given) and file != _NO_FILE)
        return ExperimentPlan(
            name,
            experiment,
            settings,
            tuple(evals),
            filtered,
            from_memory=from_memory,
            in_files=file != _NO_FILE and not self.given,
        )

    def _uses_preloaded(self, file: str) -> bool:
        if not self.project.preloaded:
            return False
        files = [file, *(str(self.project.root / name) for name in self._datasets)]
        return not self.project.preloaded.isdisjoint(self.dependencies.closure(files))

    def _own_cases(self, name: str, experiment: Experiment) -> list[Case]:
        wanted = experiment.evals
        try:
            if callable(wanted):
                return [case for case in self.cases if wanted(case.id)]
            if wanted is not None and not wanted:
                return []
            return filter_cases(self.cases, wanted or (), ())
        except Exception as error:
            cause = error if isinstance(error, UsageError) else f"it raised {error!r}."
            raise UsageError(f"experiments/{name}.py: evals=: {cause}") from error

    def _settings(self, experiment: Experiment, matrix: str | None) -> RunSettings:
        request, config, agent = self.request, self.config, experiment.agent
        unpinned = agent.revision_needs_model and experiment.model is None
        sandbox = experiment.sandbox or config.sandbox
        return RunSettings(
            agent=agent.name,
            revision=None if unpinned else agent.revision,
            description=experiment.description,
            model=experiment.model,
            reasoning_effort=experiment.reasoning_effort,
            flags=experiment.flags,
            sandbox=_describe(sandbox) if agent.kind == "sandbox" else None,
            runs=_first(request.runs, experiment.runs),
            early_exit=not request.race and _first(request.early_exit, experiment.early_exit),
            min_pass_rate=experiment.min_pass_rate,
            at_least=experiment.at_least,
            at_most=experiment.at_most,
            timeout=self._timeout(experiment, None)[0],
            max_concurrency=_first(
                request.max_concurrency,
                experiment.max_concurrency,
                config.max_concurrency,
                DEFAULT_CONCURRENCY,
            ),
            limits=config.limits | experiment.limits,
            budget=_first(request.budget, experiment.budget),
            strict=bool(request.strict),
            confirm=not (request.against or request.replay or request.race)
            and _first(request.confirm, experiment.confirm),
            against=request.against,
            matrix=matrix,
            race=request.race,
        )

    def _timeout(self, experiment: Experiment, eval: Eval | None) -> tuple[float, str]:
        candidates = (
            (self.flags.timeout, "--timeout"),
            (self.request.timeout, "EVALYARD_TIMEOUT"),
            (experiment.timeout, "the experiment"),
            (eval.timeout if eval else None, "the eval"),
            (self.config.timeout, CONFIG_FILE),
            (DEFAULT_TIMEOUT, "default"),
        )
        return next((seconds, origin) for seconds, origin in candidates if seconds is not None)

    def _basis(self, file: str, experiment: Experiment, settings: RunSettings) -> str:
        """The part of the fingerprint that an experiment's evals share."""
        bearing = {"agent", "revision", "model", "reasoning_effort", "flags", "strict"}
        prices = {name: price.model_dump() for name, price in self.config.pricing.items()}
        values = [settings.model_dump(include=bearing), experiment.agent.options, prices]
        workspace = str(self.config.workspace)
        return digest(self.dependencies.digest(file), digest_of_value(values), workspace)

    def _offline(self, backend: Any) -> Any:
        """One copy for each backend, so that its evals still share their supply of sandboxes."""
        from evalyard.sandboxes.network.offline import offline

        if id(backend) not in self._offline_backends:
            self._offline_backends[id(backend)] = offline(backend)
        return self._offline_backends[id(backend)]

    def _for_eval(
        self, name: str, experiment: Experiment, case: Case, basis: str
    ) -> tuple[float, str, JudgeSettings, Any, str]:
        """What all the rows of one definition share."""
        judge = JudgeSettings(**_given(self.config.judge) | _given(case.definition.judge))
        sandbox = None
        if experiment.agent.kind == "sandbox":
            from evalyard.sandboxes.protocol import Adapting

            general = experiment.sandbox or self.config.sandbox
            sandbox = case.definition.sandbox or general
            if isinstance(sandbox, Adapting):
                sandbox = sandbox.adapted_to(general)
            if sandbox is None:
                raise UsageError(
                    f"experiments/{name}.py: the agent {experiment.agent.name!r} needs a sandbox. "
                    "Add sandbox=local_sandbox() or docker_sandbox() there or to the config."
                )
            if case.definition.offline:
                sandbox = self._offline(sandbox)
        if case.file not in self._file_digests:
            self._file_digests[case.file] = self.dependencies.digest(
                str(self.project.root / case.file), self._datasets.get(case.file, {}).values()
            )
        shared = digest(
            basis, self._file_digests[case.file], judge.model_dump_json(), _describe(sandbox) or ""
        )
        return *self._timeout(experiment, case.definition), judge, sandbox, shared


def _given(judge: JudgeSettings | None) -> dict[str, Any]:
    return judge.model_dump(exclude_unset=True) if judge else {}


def _describe(backend: Any) -> str | None:
    if backend is None:
        return None
    from evalyard.sandboxes.protocol import describe

    return describe(backend)
