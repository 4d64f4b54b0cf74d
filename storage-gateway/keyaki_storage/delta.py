"""A table's entries as Delta Lake actions, so that other engines can read the table in place.

The log is written here and not through deltalake's transactions, which do not sync, cannot add a
column in the commit that adds its shards, and have no place for a shard's own statistics. Left out:
column mapping, so other engines see physical names, and tombstones in checkpoints, which only
another program's vacuum would read.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, timedelta
from typing import Any

import deltalake
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from keyaki.core.arrow import arrow_type
from keyaki.core.errors import KeyakiError
from keyaki.core.store import FORMAT, check_format
from keyaki.core.tables import ColumnStats, Field, Shard, Table
from keyaki.core.types import Kind
from keyaki_storage.table_state import Operation, TableEntry

Action = dict[str, Any]

_PROTOCOL = {
    "minReaderVersion": 3,
    "minWriterVersion": 7,
    "readerFeatures": ["timestampNtz"],
    "writerFeatures": ["timestampNtz"],
}
_TABLE_PROPERTY = "keyaki.table"
_TAG = "keyaki"

_TEXT_MAP = pa.map_(pa.string(), pa.string())
_TEXTS = pa.list_(pa.field("element", pa.string()))
_CHECKPOINT = pa.schema(
    {
        "protocol": pa.struct(
            {
                "minReaderVersion": pa.int32(),
                "minWriterVersion": pa.int32(),
                "readerFeatures": _TEXTS,
                "writerFeatures": _TEXTS,
            }
        ),
        "metaData": pa.struct(
            {
                "id": pa.string(),
                "name": pa.string(),
                "description": pa.string(),
                "format": pa.struct({"provider": pa.string(), "options": _TEXT_MAP}),
                "schemaString": pa.string(),
                "partitionColumns": _TEXTS,
                "configuration": _TEXT_MAP,
                "createdTime": pa.int64(),
            }
        ),
        "txn": pa.struct({"appId": pa.string(), "version": pa.int64(), "lastUpdated": pa.int64()}),
        "add": pa.struct(
            {
                "path": pa.string(),
                "partitionValues": _TEXT_MAP,
                "size": pa.int64(),
                "modificationTime": pa.int64(),
                "dataChange": pa.bool_(),
                "stats": pa.string(),
                "tags": _TEXT_MAP,
            }
        ),
        "remove": pa.struct(
            {"path": pa.string(), "deletionTimestamp": pa.int64(), "dataChange": pa.bool_()}
        ),
    }
)


class _ShardTag(msgspec.Struct, omit_defaults=True):
    rows: int
    columns: dict[str, ColumnStats]
    partition: str | None = None


class DeltaCodec:
    checkpoint_suffix = ".checkpoint.parquet"

    def __init__(self, table_prefix: str, latest: Callable[[], Table]) -> None:
        self._prefix = table_prefix
        self._latest = latest

    def encode(self, entry: TableEntry) -> bytes:
        actions = [*self._actions(entry)]
        return msgspec.json.Encoder().encode_lines([_commit_info(entry, len(actions)), *actions])

    def decode(self, data: bytes) -> TableEntry:
        actions = msgspec.json.Decoder().decode_lines(data)
        if not actions:
            raise msgspec.DecodeError("it is empty")
        return self._entry(actions[0], actions[1:])

    def encode_checkpoint(self, entry: TableEntry) -> bytes:
        actions = [*self._actions(entry)]
        info = msgspec.json.encode(_commit_info(entry, len(actions)))
        sink = pa.BufferOutputStream()
        rows = pa.Table.from_pylist(actions, _CHECKPOINT.with_metadata({_TAG: info}))
        pq.write_table(rows, sink, compression="zstd", use_dictionary=False)
        return bytes(sink.getvalue())

    def decode_checkpoint(self, data: bytes) -> TableEntry:
        rows = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
        info = (rows.schema.metadata or {}).get(_TAG.encode(), b"{}")
        return self._entry(msgspec.json.decode(info), rows.to_pylist())

    def _actions(self, entry: TableEntry) -> Iterator[Action]:
        if entry.operation in (Operation.CREATE, Operation.CHECKPOINT):
            yield {"protocol": _PROTOCOL}
        if entry.table is not None:
            yield {"metaData": _metadata(entry.table)}
        for key, time_ms in entry.keys.items():
            yield {"txn": {"appId": key, "version": 0, "lastUpdated": time_ms}}
        changes_data = entry.operation not in (Operation.COMPACT, Operation.CHECKPOINT)
        for key in entry.remove:
            remove = {"path": key.removeprefix(self._prefix), "deletionTimestamp": entry.time_ms}
            yield {"remove": {**remove, "dataChange": changes_data}}
        fields = (entry.table or self._latest()).fields
        for shard in entry.add:
            add = {
                "path": shard.key.removeprefix(self._prefix),
                "partitionValues": {},
                "size": shard.size,
                "modificationTime": entry.time_ms,
                "dataChange": changes_data,
                "stats": _text(_statistics(shard, fields)),
                "tags": {_TAG: _text(_ShardTag(shard.rows, shard.columns, shard.partition))},
            }
            yield {"add": add}

    def _entry(self, first: Action, actions: list[Action]) -> TableEntry:
        info = first.get("commitInfo", {})
        if _TAG not in info:
            raise KeyakiError(f"Another program wrote to the Delta log in {self._prefix}")
        own = info[_TAG]
        check_format(own["format"], f"The table in {self._prefix}")
        if own["actions"] != len(actions):
            raise msgspec.DecodeError("it lacks some of its actions")

        def each(kind: str) -> Iterator[Action]:
            return (action[kind] for action in actions if action.get(kind))

        tables = [dict(meta["configuration"])[_TABLE_PROPERTY] for meta in each("metaData")]
        return TableEntry(
            version=own["version"],
            time_ms=info["timestamp"],
            keys={txn["appId"]: txn["lastUpdated"] for txn in each("txn")},
            operation=Operation(info["operation"]),
            table=msgspec.json.decode(tables[0], type=Table) if tables else None,
            add=tuple(self._shard(add) for add in each("add")),
            remove=tuple(self._prefix + remove["path"] for remove in each("remove")),
            modified_ms=own.get("modified", 0),
            rewritten=own.get("rewritten", 0),
        )

    def _shard(self, add: Action) -> Shard:
        tag = msgspec.json.decode(dict(add["tags"])[_TAG], type=_ShardTag)
        return Shard(self._prefix + add["path"], tag.rows, add["size"], tag.columns, tag.partition)


def _commit_info(entry: TableEntry, actions: int) -> Action:
    own = {"format": FORMAT, "version": entry.version, "actions": actions}
    if entry.operation is Operation.CHECKPOINT:
        own |= {"modified": entry.modified_ms, "rewritten": entry.rewritten}
    return {"commitInfo": {"timestamp": entry.time_ms, "operation": entry.operation, _TAG: own}}


def _metadata(table: Table) -> Action:
    columns = [
        pa.field(field.physical, arrow_type(field.type), metadata=_column_metadata(field))
        for field in table.fields
    ]
    return {
        "id": str(uuid.UUID(table.id)),
        "name": table.name.table,
        "description": table.description,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": deltalake.Schema.from_arrow(pa.schema(columns)).to_json(),
        "partitionColumns": [],
        "configuration": {_TABLE_PROPERTY: _text(table)},
        "createdTime": table.created_ms,
    }


def _column_metadata(field: Field) -> dict[str, str]:
    disguised = field.type.contains(Kind.TIME, Kind.JSON, Kind.INTERVAL)
    return {"keyaki.type": str(field.type)} if disguised else {}


def _statistics(shard: Shard, fields: Iterable[Field]) -> Action:
    """Delta's own, for the top-level columns whose bounds it can state exactly."""
    lows, highs, nulls = {}, {}, {}
    for field in fields:
        name = field.physical
        stats = shard.columns.get(name)
        if stats is None or stats.nulls is None:
            continue
        nulls[name] = stats.nulls
        if (spell := _BOUNDS.get(field.kind)) and stats.low is not None and stats.high is not None:
            lows[name], highs[name] = spell(stats.low), spell(stats.high)
    return {"numRecords": shard.rows, "minValues": lows, "maxValues": highs, "nullCount": nulls}


def _datetime(micros: int) -> str:
    return (datetime(1970, 1, 1) + timedelta(microseconds=micros)).isoformat()


_BOUNDS: dict[Kind, Any] = {
    Kind.INT64: int,
    Kind.STRING: str,
    Kind.DATE: lambda days: date(1970, 1, 1) + timedelta(days),
    Kind.DATETIME: _datetime,
    Kind.TIMESTAMP: lambda micros: f"{_datetime(micros)}Z",
}


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()
