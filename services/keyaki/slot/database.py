"""The DuckDB in a slot: how it is set up and confined, and what its errors mean."""

import logging
import re

import duckdb

from keyaki.core.errors import KeyakiError, Overflow, QueryError, Unavailable
from keyaki.core.types import quote_text
from keyaki.slot import functions
from keyaki.slot.budget import operator_memory
from keyaki.slot.orders import Failed, SlotConfig

log = logging.getLogger(__name__)

_SETTINGS = {
    # A slot is one core.
    "threads": "1",
    "async_threads": "0",
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
    "allow_community_extensions": "false",
    "python_enable_replacements": "false",
    "temp_directory": "",  # No spilling: the root retries with a leaner plan.
    "allocator_background_threads": "true",  # Gives an idle slot's memory back.
    # The operating system already caches the files, and a cached shard gains columns over time.
    "enable_external_file_cache": "false",
    # The planner has ordered the joins, from sizes that no single task can see.
    "disabled_optimizers": "join_order,build_side_probe_side",
    "max_expression_depth": "20000",
}

# DuckDB's kinds of error that a user's values can cause. Any other is a fault of ours or of DuckDB.
_VALUE_ERRORS = ("Invalid Input", "Conversion", "Out of Range", "Divide by Zero", "Decimal")
_ERROR = re.compile(r"(?:([A-Za-z ]+) Error: )?(.*?)(?:\n\nLINE \d+:.*)?", re.DOTALL)
_UNREADABLE_SHARD = re.compile(r"TProtocolException|ZSTD Decompression|magic bytes|Parquet file")


def connect(config: SlotConfig) -> duckdb.DuckDBPyConnection:
    """A connection that can read `config.folders` and nothing else, nor change its settings."""
    limit = f"{operator_memory(config.memory)}B"
    connection = duckdb.connect(config={**_SETTINGS, "memory_limit": limit})
    functions.register(connection)
    folders = ", ".join(quote_text(folder) for folder in config.folders)
    connection.execute(f"""
        SET TimeZone = 'UTC';
        SET Calendar = 'gregorian';
        SET parquet_metadata_cache = true;
        SET enable_geoparquet_conversion = false;
        SET allowed_directories = [{folders}];
        SET enable_external_access = false;
        SET lock_configuration = true;
    """)
    return connection


def diagnose(error: Exception, config: SlotConfig) -> Failed:
    if isinstance(error, KeyakiError):
        return Failed(error.failure())
    parts = _ERROR.fullmatch(str(error))
    assert parts is not None
    kind, message = parts.groups()
    is_from_duckdb = isinstance(error, duckdb.Error)

    starved = isinstance(error, MemoryError) or (
        kind != "Invalid Input" and ("bad alloc" in message or "bad_alloc" in message)
    )
    if starved or kind == "Out of Memory":
        overflow = Overflow(f"a task needed more than its slot's {config.memory >> 20} MB")
        return Failed(overflow.failure(), spent=starved, starved=starved)
    if is_from_duckdb and (kind == "IO" or _UNREADABLE_SHARD.search(message)):
        return Failed(Unavailable(f"A shard could not be read: {message}").failure())
    if is_from_duckdb and kind in _VALUE_ERRORS:
        return Failed(QueryError(message).failure())

    log.error("A task failed unexpectedly", exc_info=error)
    failure = QueryError(f"Internal error in Keyaki: {kind or type(error).__name__}: {message}")
    spent = isinstance(error, duckdb.InternalException | duckdb.FatalException)
    return Failed(failure.failure(), spent=spent)
