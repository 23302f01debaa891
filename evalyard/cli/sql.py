"""`evalyard sql`: a query over the store's tables."""

import re
import sys
from typing import Annotated

import duckdb
from cyclopts import Parameter

from evalyard.cli.options import JsonOption, ProjectOption
from evalyard.model.errors import UsageError
from evalyard.reporters import tabular
from evalyard.results.store.reader import Results, open_store

# `create` and `pivot` (a "multi" statement) touch only the database in memory.
_HARMLESS = {"SELECT", "EXPLAIN", "CREATE", "MULTI"}


def command(
    query: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    json: JsonOption = False,
    csv: bool = False,
    all_projects: bool = False,
    project: ProjectOption = None,
) -> int:
    """Query the store with DuckDB.

    Parameters
    ----------
    query
        SQL over runs, attempts, rated_attempts and the rest. `show tables` lists them.
    csv
        Print CSV.
    all_projects
        Read the runs of every project that shares the store.
    """
    if json and csv:
        raise UsageError("Give either --json or --csv, not both.")
    write = tabular.write_json if json else tabular.write_csv if csv else tabular.write_table
    with (
        open_store(project, all_projects=all_projects, old_runs="all") as store,
        Results(store, private=True) as results,
    ):
        try:
            _check(query, results.statements(query))
            write(results.execute(query), sys.stdout)
        except duckdb.Error as error:
            raise UsageError(str(error)) from None
    return 0


def _check(query: str, statements: list[duckdb.Statement]) -> None:
    """Refuses what could write a file, since that file might be one of the store's."""
    if not statements:
        raise UsageError('The query is empty. Try: evalyard sql "show tables"')
    # A `copy` can also stand inside `with` or `explain analyze`.
    text = query.encode()
    nested = any(
        kind == duckdb.token_type.keyword and re.match(rb"(?i)(copy|export)\b", text[start:])
        for start, kind in duckdb.tokenize(query)
    )
    if nested or any(statement.type.name not in _HARMLESS for statement in statements):
        raise UsageError(
            "`evalyard sql` only reads. To save rows, redirect --csv or --json to a file; "
            "for anything else use evalyard.results.open_results()."
        )
