"""Gives a task's statement the relations that it reads by name: scans of shards, and frames."""

import glob
from collections.abc import Mapping, Sequence

import pyarrow as pa

from keyaki.core.stages import ROW_NUMBER, SHARD_KEY, ScanColumn, shard_number
from keyaki.core.types import STRING, Kind, Type, quote_name, quote_text
from keyaki.slot.orders import FILLER, Extent, LocalScan


def with_scans(sql: str, scans: Mapping[str, LocalScan]) -> str:
    """Common table expressions are bound once, where views would be bound twice."""
    if not scans:
        return sql
    definitions = ", ".join(
        f"{quote_name(name)} AS NOT MATERIALIZED ({_scan_sql(scan)})"
        for name, scan in scans.items()
    )
    return f"WITH {definitions} SELECT * FROM ({sql}\n)"


def read_frames(
    frames: Sequence[tuple[int, list[Extent]]], blocks: Mapping[int, pa.Buffer]
) -> pa.Table:
    """The frames as one table, which shares the blocks' memory."""
    batches = []
    for number, (first, *rest) in frames:
        reader = pa.ipc.open_stream(blocks[number].slice(*first))
        schema = reader.schema
        batches.extend(reader)
        batches.extend(pa.ipc.read_record_batch(blocks[number].slice(*e), schema) for e in rest)
    return pa.Table.from_batches([batch for batch in batches if batch.num_rows], schema)


def _scan_sql(local: LocalScan) -> str:
    columns = local.scan.columns
    values = [_value_sql(column, local) if local.paths else "NULL" for column in columns]
    select = ", ".join(
        f"CAST({value} AS {column.type.duckdb()}) AS {quote_name(column.alias)}"
        for value, column in zip(values, columns, strict=True)
    )
    source = f"FROM {_read_sql(local)}" if local.paths else "WHERE false"
    sql = f"SELECT {select or 'true AS present'} {source}"
    return f"SELECT * FROM ({sql}) WHERE {local.scan.where}" if local.scan.where else sql


def _value_sql(column: ScanColumn, local: LocalScan) -> str:
    if column.physical == ROW_NUMBER:
        return "file_row_number"
    if column.physical == SHARD_KEY:
        numbers = [shard_number(shard.key) for shard in local.scan.shards]
        return f"{numbers}[CAST(file_index AS BIGINT) + 1]"
    return quote_name(column.alias)


def _read_sql(local: LocalScan) -> str:
    """Left to its defaults, `read_parquet` guesses the schema from one shard and loses NaN."""
    type_sql = _with_fillers if local.has_fillers else Type.duckdb
    entries = [
        _schema_entry(column.physical, column.alias, type_sql(column.type))
        for column in local.scan.columns
        if column.physical not in (ROW_NUMBER, SHARD_KEY)
    ] or [_schema_entry(FILLER, FILLER, STRING.duckdb())]
    paths = ", ".join(quote_text(glob.escape(path)) for path in local.paths)
    return (
        f"read_parquet([{paths}], schema = MAP {{{', '.join(entries)}}},"
        " hive_partitioning = false, can_have_nan = true)"
    )


def _schema_entry(physical: str, alias: str, type_sql: str) -> str:
    fields = f"name: {quote_text(alias)}, type: {quote_text(type_sql)}, default_value: NULL"
    return f"{quote_text(physical)}: {{{fields}}}"


def _with_fillers(type_: Type) -> str:
    """DuckDB refuses to read a struct as one with which it has no member in common."""
    if type_.kind is Kind.ARRAY:
        return f"{_with_fillers(type_.element)}[]"
    if type_.kind is not Kind.STRUCT:
        return type_.duckdb()
    members = zip(type_.keys, type_.members, strict=True)
    wanted = "".join(f"{quote_name(key)} {_with_fillers(member.type)}, " for key, member in members)
    return f"STRUCT({wanted}{quote_name(FILLER)} VARCHAR)"
