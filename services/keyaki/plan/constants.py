"""The values of constant expressions, which planning needs in order to prune.

They are computed by an in-process DuckDB, so that they are exactly what a slot would get. Only
expressions whose every step has a small result are tried: the root must not run out of memory.
"""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import duckdb
import pyarrow as pa

from keyaki.core.errors import QueryError
from keyaki.core.functions import register
from keyaki.core.types import Kind
from keyaki.plan.text import expression_text
from keyaki.sql import functions
from keyaki.sql.expressions import Call, Expr, Keyword, Literal

# Kinds whose Arrow values are also the values of `Literal`s.
LITERAL_KINDS = frozenset(Kind) - {Kind.INTERVAL, Kind.JSON, Kind.ARRAY, Kind.STRUCT}
_UNBOUNDED = (Kind.STRING, Kind.BYTES, Kind.JSON, Kind.ARRAY, Kind.STRUCT)
_SMALL_RESULTS = frozenset(
    {"$cast", "$concat", "$array", "CONCAT", "LOWER", "UPPER", "SUBSTR", "IF", "COALESCE"}
    | {"FORMAT_DATE", "FORMAT_DATETIME", "FORMAT_TIMESTAMP"}
)

_lock = threading.Lock()


def _is_cheap(expr: Expr) -> bool:
    if isinstance(expr, Literal | Keyword):
        return True
    return (
        isinstance(expr, Call)
        and not functions.is_volatile(expr.name)
        and (expr.type.kind not in _UNBOUNDED or expr.name in _SMALL_RESULTS)
        and all(map(_is_cheap, expr.args))
    )


def try_evaluate(expr: Expr) -> Literal | None:
    """None if the value is not known here. Whatever error it has is left for a slot to raise."""
    if isinstance(expr, Literal):
        return expr
    if not (isinstance(expr, Call) and expr.type.kind in LITERAL_KINDS and _is_cheap(expr)):
        return None
    values = _values(expression_text(expr))
    return None if values is None else Literal(expr.type, values[0])


def evaluate(expr: Expr) -> Literal:
    if (literal := try_evaluate(expr)) is None:
        raise QueryError(f"Expected a simple constant of type {expr.type} that has a valid value")
    return literal


def compute(sql: str, **tables: pa.Table) -> pa.Table | None:
    """Runs a statement over small tables. None if it fails."""
    with _lock:
        connection = _connection()
        try:
            for name, table in tables.items():
                connection.register(name, table)
            return connection.sql(sql).to_arrow_table()
        except duckdb.Error:
            return None
        finally:
            for name in tables:
                connection.unregister(name)


@lru_cache(maxsize=4096)
def _values(text: str) -> Sequence[Any] | None:
    table = compute(f"SELECT {text}")
    try:
        return None if table is None else table.column(0).to_pylist()
    except OverflowError:
        return None


@lru_cache(maxsize=1)
def _connection() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "threads": 1,
            "memory_limit": "128MB",
            "enable_external_access": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
    )
    register(connection)
    connection.execute("SET TimeZone = 'UTC'")
    return connection
