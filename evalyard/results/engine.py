"""DuckDB, set up the one way that the store uses it."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb

Connection = duckdb.DuckDBPyConnection


def connect(spill: Path, **settings: Any) -> Connection:
    """A database in memory that speaks UTC and never downloads an extension."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(spill),
            **settings,
        }
    )
    connection.execute("set global TimeZone = 'UTC'")
    return connection


def literal(text: object) -> str:
    """Text as an SQL string, for views and `copy`, which take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def file_list(paths: Iterable[Path]) -> str:
    """The paths as an SQL list in which no character is a wildcard."""
    return f"[{', '.join(literal(glob.escape(str(path))) for path in paths)}]"
