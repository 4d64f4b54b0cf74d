"""The GoogleSQL functions that DuckDB cannot be made to compute exactly.

Each is written for one value and run over Arrow batches (`batches`). They take about a microsecond
a row at best, so `keyaki.sql.functions` keeps the common cases of each family in DuckDB.
"""

import importlib

import duckdb

from keyaki.slot.functions.batches import FUNCTIONS

_FAMILIES = (
    *("encodings", "intervals", "json_edits", "json_values", "moments", "numbers", "printf"),
    *("sketches", "text", "time_formats", "time_models", "value_models"),
)


def register(connection: duckdb.DuckDBPyConnection) -> None:
    for family in _FAMILIES:
        importlib.import_module(f"{__name__}.{family}")
    for function in FUNCTIONS:
        function.install(connection)
