"""The store's reading side: SQL over its tables, and typed runs and attempts."""

import copy
import re
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import duckdb
from pydantic_core import from_json

from evalyard.model.attempt import AttemptKey, AttemptResult
from evalyard.model.errors import UsageError
from evalyard.model.run import RunRecord
from evalyard.project.identity import given_id
from evalyard.results.store import batches, lineage, side_files
from evalyard.results.store.backends.protocol import reporting
from evalyard.results.store.derived import RATED
from evalyard.results.store.engine import Connection, borrow, connect, damaged
from evalyard.results.store.rows import Row, Rows, assemble
from evalyard.results.store.schema import ATTEMPT_TABLES, VIEWS
from evalyard.results.store.scope import OldRuns, Scope
from evalyard.results.store.snapshot import Snapshot
from evalyard.results.store.writer import Store

if TYPE_CHECKING:
    from evalyard.project.plan import Project

_VIEWS = {*VIEWS, RATED}
_RECENT = 16
"""The previous run is usually among this many, which spares opening the others' files."""
_ROWS_AT_ONCE = 256
_ORDER = {"attempts": "attempt", "turns": "turn", "spans": "position, start_epoch_s"}


def open_results(project: str | Path | None = None, *, all_projects: bool = False) -> "Results":
    """The results of the project in the folder `project`, or of the nearest one upward.

    With `all_projects` they are those of every project in its store. So they are outside any
    project, where `EVALYARD_STORE` is the store, unless `EVALYARD_PROJECT` names one.
    """
    with open_store(project, all_projects=all_projects) as store:
        return Results(store, private=True)


@contextmanager
def open_store(
    project: str | Path | None, *, all_projects: bool = False, old_runs: OldRuns = "all if none"
) -> Iterator[Store]:
    """The store that a reading command means. The project is loaded while the block lasts."""
    from evalyard.project.loading import borrow_project, store_without_project

    if project is None and (location := store_without_project()):
        id = None if all_projects else given_id()
        yield Store(location, Scope(id, old_runs) if id else None)
    else:
        with borrow_project(project) as loaded:
            yield Store(loaded.store, None if all_projects else Scope(loaded, old_runs))


class Results:
    """The store as it was when this was made, with the finished attempts of live and killed runs.

    Like a DuckDB connection, it is for one thread at a time. A `private` one has a database to
    itself, in which anything may be created or set. Given a project, it has only that one's runs.
    With an `experiment`, no other's files are opened and no other's journal is copied.
    """

    def __init__(
        self,
        store: "Store | Project | str",
        *,
        private: bool = False,
        experiment: str | None = None,
    ) -> None:
        if not isinstance(store, Store):
            store = Store(store) if isinstance(store, str) else Store.of(store)
        self.store = store
        with reporting(self.store.place, "read"):
            self._snapshot = Snapshot(store, experiment)
        self._database = connect(self._snapshot.scratch) if private else borrow()
        self._connection = self._database
        self._view_kind = "view" if private else "temp view"
        self._discard = weakref.finalize(self._database, self._snapshot.discard)
        self._run_ids: frozenset[str] | None = None
        self._views: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connection to DuckDB."""
        self._database.close()
        self._discard()

    def only(self, *run_ids: str) -> "Results":
        """These same results, with views that read only the files of these `run_ids`."""
        narrow = copy.copy(self)
        narrow._connection = self._database.cursor()
        narrow._run_ids = frozenset(run_ids)
        narrow._views = set()
        narrow._view_kind = "temp view"
        return narrow

    def of(self, experiment: str) -> "Results":
        """These same results, with views that read only the files of this `experiment`."""
        narrow = self.only()
        narrow._run_ids, narrow._snapshot = self._run_ids, self._snapshot.of(experiment)
        return narrow

    def statements(self, query: str) -> list[duckdb.Statement]:
        """The `query`, parsed and not run."""
        return self._connection.extract_statements(query)

    @property
    def connection(self) -> Connection:
        """DuckDB, with a view for each table."""
        return self._with_views(_VIEWS)

    def execute(self, query: str, parameters: object = None) -> Connection:
        """A file of the store that cannot be read is a `StoreError`; other errors are DuckDB's.

        Args:
            query: DuckDB's SQL.
            parameters: A list or a dict of values for its placeholders.
        """
        with self._naming_damage(query):
            return self._with_views(_tables_in(query)).execute(query, parameters)

    def stream(self, query: str, parameters: object = None) -> Iterator[tuple[Any, ...]]:
        """The rows of `execute`, fetched a few at a time.

        Args:
            query: DuckDB's SQL.
            parameters: A list or a dict of values for its placeholders.
        """
        found = self.execute(query, parameters)
        with self._naming_damage(query):
            while rows := found.fetchmany(_ROWS_AT_ONCE):
                yield from rows

    @contextmanager
    def _naming_damage(self, query: str) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0]
            if ".parquet" in query:
                raise
            if type(error) is duckdb.Error:  # From its Parquet decoder, which names no file.
                cause = f"A Parquet file in {self.store.location} cannot be read: {cause}"
            elif ".parquet" not in cause:
                raise
            raise damaged(cause) from error

    def sql(self, query: str, params: object = None) -> duckdb.DuckDBPyRelation:
        """The query as a DuckDB relation, which prints as a table.

        Args:
            query: DuckDB's SQL.
            params: A list or a dict of values for its placeholders.
        """
        return self._with_views(_tables_in(query)).sql(query, params=params)

    def rows(self, query: str, parameters: object = None) -> Iterator[Row]:
        """The query's rows as dicts, with JSON columns parsed and null ones left out.

        Args:
            query: DuckDB's SQL.
            parameters: A list or a dict of values for its placeholders.
        """
        found = self.execute(query, parameters)
        columns = [(name, str(kind) == "JSON") for name, kind, *_ in found.description]
        for row in found.fetchall():
            yield {
                name: from_json(value) if is_json else value
                for (name, is_json), value in zip(columns, row, strict=True)
                if value is not None
            }

    def runs(self, experiment: str | None = None, run_id: str | None = None) -> list[RunRecord]:
        """One record for each run and experiment, oldest first.

        Args:
            experiment: Keeps only this experiment.
            run_id: Keeps only this run.
        """
        source = self._narrowed(run_id, experiment)
        where, parameters = _matching(experiment=experiment)
        rows = source.rows(f"from runs where {where} order by run_id, experiment", parameters)
        return [RunRecord.model_validate(row) for row in rows]

    def run_ids(self) -> list[str]:
        """Oldest first. It opens no file."""
        return self._snapshot.run_ids()

    def has_labels(self, run_id: str) -> bool:
        """Whether the run `run_id` has labels. It opens no file."""
        return bool(self._snapshot.files("labels", [run_id]))

    def resolve(self, ref: str) -> str:
        """The whole id of a run.

        Args:
            ref: `"latest"`, `"previous"`, an id or the start of one.
        """
        ids = self.run_ids()
        if not ids:
            raise self.no_runs()
        if ref == "latest":
            return ids[-1]
        if ref == "previous":
            return self._before(ids[-1])
        found = [ref] if ref in ids else [one for one in ids if one.startswith(ref)]
        if len(found) == 1:
            return found[0]
        problem = f"{len(found)} runs start with {ref!r}" if found else f"There is no run {ref!r}"
        newest = ", ".join((found or ids)[:-4:-1])
        raise UsageError(f"{problem}. Give latest, previous or an id; the newest are {newest}.")

    def no_runs(self) -> UsageError:
        """What to say when there is not one run."""
        scope, others = self.store.scope, sorted(self._snapshot.other_projects)
        if scope is None or not others:
            return UsageError(f"There are no runs in {self.store.location}. Try `evalyard run`.")
        return UsageError(
            f"The project {scope.id} has no runs in {self.store.location}. Try `evalyard run`, "
            f"or set EVALYARD_PROJECT to a project that has: {', '.join(others)}."
        )

    def projects(self) -> list[str]:
        """The ids of the projects that these runs name."""
        return sorted(set(filter(None, self._snapshot.projects.values())))

    def previous(self, run: RunRecord) -> RunRecord | None:
        """The whole run that `run` is compared with: its base branch's, or else its own."""
        found = lineage.previous(run, self.outlines(run.experiment, before=run.run_id))
        if found is None or found.eval_ids:
            return found
        return self.runs(run.experiment, found.run_id)[0]

    def history(self, run: RunRecord) -> list[RunRecord]:
        """Earlier runs of the experiment, on the branch of `run` and on its base, oldest first."""
        earlier = self.only(*self._ids_before(run.run_id)).runs(run.experiment)
        return [one for one in earlier if lineage.precedes(one, run)]

    def outlines(self, experiment: str | None, before: str | None = None) -> Iterator[RunRecord]:
        """Records, newest first. Older files are opened only when they are reached.

        The newest run is mostly the one that is wanted. The others come without their `eval_ids`.

        Args:
            experiment: Keeps only this experiment.
            before: Keeps only the runs that are older than the one with this id.
        """
        ids = self.run_ids() if before is None else self._ids_before(before)
        for run_id in ids[-1:]:
            yield from self.runs(experiment, run_id)
        where, parameters = _matching(experiment=experiment)
        query = f"select * exclude (eval_ids) from runs where {where} order by run_id desc"
        for batch in filter(None, (ids[-_RECENT:-1], ids[:-_RECENT])):
            for row in self._narrowed(None, experiment).only(*batch).rows(query, parameters):
                yield RunRecord.model_validate({**row, "eval_ids": ()})

    def attempts(
        self,
        run_id: str,
        experiment: str | None = None,
        eval_id: str | Collection[str] | None = None,
        *,
        tables: Iterable[str] = ATTEMPT_TABLES,
    ) -> list[AttemptResult]:
        """Whole attempts, by experiment, eval and number.

        Args:
            run_id: The run's whole id.
            experiment: Keeps only this experiment.
            eval_id: Keeps only this eval, or these.
            tables: The tables to read. What the others hold is left empty.
        """
        where, parameters = _matching(experiment=experiment, eval_id=eval_id)
        return self._narrowed(run_id, experiment)._assembled(where, parameters, tables)

    def each_attempt(
        self,
        run_id: str,
        experiment: str,
        eval_ids: Sequence[str],
        numbers: Mapping[str, int] | None = None,
    ) -> Iterator[AttemptResult]:
        """Whole attempts, read a few megabytes at a time, since a run may not fit in memory.

        Args:
            run_id: The run's whole id.
            experiment: The experiment's id.
            eval_ids: The evals, in the order wanted.
            numbers: By eval id, the number of the one attempt that is wanted. Default: all.
        """
        run = self._narrowed(run_id, experiment)
        where, parameters = _matching(experiment=experiment, eval_id=eval_ids)
        sizes = run.execute(batches.sizes(where), parameters).fetchall()
        positions = {id: position for position, id in enumerate(eval_ids)}
        sizes.sort(key=lambda row: (positions[row[0]], row[1]))
        wanted = (row for row in sizes if numbers is None or numbers[row[0]] == row[1])
        for batch in batches.split(wanted):
            found = run._assembled(*batches.matching(experiment, batch), ATTEMPT_TABLES)
            yield from sorted(found, key=lambda one: (positions[one.eval_id], one.attempt))

    def _narrowed(self, run_id: str | None, experiment: str | None) -> "Results":
        run = self if run_id is None else self.only(run_id)
        return run if experiment is None else run.of(experiment)

    def _assembled(
        self, where: str, parameters: dict[str, object], tables: Iterable[str]
    ) -> list[AttemptResult]:
        found: dict[AttemptKey, Rows] = defaultdict(lambda: defaultdict(list))
        for table in {"attempts", *tables}:
            query = f"from {table} where {where} order by {_ORDER.get(table, 'position')}"
            for row in self.rows(query, parameters):
                key = AttemptKey(*(row.pop(name) for name in AttemptKey._fields))
                found[key][table].append(row)
        return [
            assemble(key, self._whole(found[key]))
            for key in sorted(found)
            if "attempts" in found[key]
        ]

    def source(self, run_id: str, file: str) -> str | None:
        """The text that the project's `file` had in the run `run_id`."""
        found = self.only(run_id).rows("select text from sources where file = ?", [file])
        return next((self._whole(row["text"]) for row in found), None)

    def _ids_before(self, run_id: str) -> list[str]:
        """Those of the same project, also where these results have several."""
        ids, projects = [one for one in self.run_ids() if one < run_id], self._snapshot.projects
        if self.store.scope or len(self.projects()) < 2:
            return ids
        return [one for one in ids if projects[one] == projects.get(run_id)]

    def _whole(self, value: Any) -> Any:
        with reporting(self.store.place, "read"):
            return side_files.restore(value, self.store.place)

    def _before(self, run_id: str) -> str:
        """The previous run that has every experiment of this one."""
        runs = self.runs(run_id=run_id)
        experiments = [run.experiment for run in runs]

        def with_every_experiment() -> Iterator[RunRecord]:
            for _, parts in groupby(self.outlines(None, run_id), key=lambda one: one.run_id):
                whole = {one.experiment: one for one in parts if one.is_whole}
                if whole.keys() >= set(experiments):
                    yield whole[experiments[0]]

        if earlier := lineage.previous(runs[0], with_every_experiment()):
            return earlier.run_id
        branches = " or ".join(dict.fromkeys(filter(None, (runs[0].git_base, runs[0].git_branch))))
        raise UsageError(
            f"There is no complete, unfiltered, fresh run of {', '.join(experiments)} "
            f"before {run_id}{branches and f' on {branches}'}. Name a run by its id instead."
        )

    def _with_views(self, tables: Iterable[str]) -> Connection:
        kind = self._view_kind
        for table in set(tables) - self._views:
            with reporting(self.store.place, "read"):
                rows = self._snapshot.select(table, self._run_ids)
            self._connection.execute(f"create {kind} {table} with (defer_binding) as {rows}")
            self._views.add(table)
        return self._connection


def _tables_in(query: str) -> Collection[str]:
    """The tables that a query may mean. One that names none, like `show tables`, means all."""
    return set(re.findall(r"\w+", query.lower())) & _VIEWS or _VIEWS


def _matching(**wanted: str | Collection[str] | None) -> tuple[str, dict[str, object]]:
    conditions, parameters = ["true"], dict[str, object]()
    for name, value in wanted.items():
        if isinstance(value, str):
            conditions.append(f"{name} = ${name}")
            parameters[name] = value
        elif value is not None:
            conditions.append(f"{name} in (select unnest(${name}::varchar[]))")
            parameters[name] = list(value)
    return " and ".join(conditions), parameters
