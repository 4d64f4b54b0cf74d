"""What readers are told of a table: its size, its shards, and what it was at an earlier time."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from keyaki.base.errors import KeyakiError, QueryError
from keyaki.base.store import FORMAT, ObjectStore, now_ms
from keyaki.catalog import PartitionSummary, Refresh, TableSummary
from keyaki.catalog.tables import (
    MaterializedView,
    Shard,
    Table,
    TableName,
    TableOrView,
    View,
    refresh_key,
)
from keyaki.protocol.gateway import GetSnapshot, Pin, SnapshotChange, TimeSpan
from keyaki.shards.key_extraction import key_paths, without_stale_keys
from keyaki_storage.table_log import TableLog
from keyaki_storage.table_state import TableState

# Bounds the history of a table that is streamed to without pause.
TIME_TRAVEL_COMMITS = 1_000_000

_CLOCK_SKEW_MS = 5000


def described(name: TableName, state: TableState) -> TableOrView:
    return replace(state.table, name=name, modified_ms=state.modified_ms)


def streamable(name: TableName, state: TableState) -> Table:
    table = described(name, state)
    if isinstance(table, View):
        raise KeyakiError(f"{name} is a view, so rows cannot be added to it")
    if not table.fields:
        raise KeyakiError(f"The destination table {name} has no schema")
    return table


def summary(store: ObjectStore, name: TableName, log: TableLog) -> TableSummary:
    with log.lock:
        state = log.state
        is_view = isinstance(state.table, View)
        found = TableSummary(
            described(name, state),
            shards=len(state.shards),
            partitions=len(state.partitions),
            location=None if is_view else f"{store.location}/{log.prefix.rstrip('/')}",
            rows=state.totals["rows"],
            bytes=state.totals["bytes"],
            stored_bytes=state.totals["stored_bytes"],
        )
    if isinstance(found.table, MaterializedView) and (refresh := _last_refresh(store, log.id)):
        return replace(found, refresh=refresh, stored_bytes=refresh.stored_bytes)
    return found


def _last_refresh(store: ObjectStore, view_id: str) -> Refresh | None:
    """One that cannot be read is as good as none: the view is refreshed again."""
    try:
        refresh = msgspec.json.decode(store.find(refresh_key(view_id)) or b"", type=Refresh)
    except (msgspec.DecodeError, UnicodeError):
        return None
    return refresh if refresh.format <= FORMAT else None


def damaged_summary(name: TableName, state: TableState) -> TableSummary:
    """`state` is as far as the log could be read."""
    table = described(name, state) if state.version >= 0 else Table(name=name, fields=())
    return TableSummary(table, is_damaged=True)


def partitions(name: TableName, state: TableState) -> list[PartitionSummary]:
    rows: Counter[str | None] = Counter({} if state.partitioning else {None: 0})
    sizes: Counter[str | None] = Counter()
    for shard in state.shards.values():
        rows[shard.partition] += shard.live_rows
        sizes[shard.partition] += sum(map(shard.live_bytes, shard.columns.values()))
    return [PartitionSummary(name, p, rows[p], sizes[p], state.written_ms(p)) for p in rows]


def change(
    request: GetSnapshot, state: TableState, span: TimeSpan | None = None
) -> SnapshotChange | View:
    table = described(request.name, state)
    if isinstance(table, View):
        return table
    entries = state.entries_after(request.known_version) if request.known_id == table.id else None
    keys = key_paths(table.fields)
    # A change of schema may have outdated the key columns of shards that the root already has.
    if entries is None or (keys and any(entry.table for entry in entries)):
        shards = tuple(without_stale_keys(shard, keys) for shard in state.shards.values())
        return SnapshotChange(table, state.version, state.types(), shards, (), False, span)
    added: dict[str, Shard] = {}
    removed = []
    for entry in entries:
        removed += [key for key in entry.remove if added.pop(key, None) is None]
        added.update((shard.key, without_stale_keys(shard, keys)) for shard in entry.add)
    return SnapshotChange(
        table, state.version, state.types(), (*added.values(),), (*removed,), True, span
    )


def at_moment(request: GetSnapshot, holder: TableLog, log: TableLog) -> SnapshotChange | View:
    """What a transaction sees. `log` is of the table that had the name then, which `holder` has."""
    name, at = request.name, request.at
    assert at is not None
    if isinstance(holder.state.table, View):
        return change(request, holder.state)
    with log.lock:
        version = at.version if isinstance(at, Pin) else log.state.recent_version_at(at)
    if version is None:
        assert isinstance(at, int)
        version = log.version_at(at)
    with log.lock:
        if not (isinstance(at, Pin) and at.is_exact):
            # A statement that changes shards which compaction has replaced cannot commit.
            later = log.state.entries_after(version) or ()
            version += len([*takewhile(lambda entry: not entry.operation.modifies, later)])
        if log is holder and version == log.state.version:
            return change(request, log.state)
        state = log.state.rewound(version)
    if version < 0:
        raise QueryError(f"Table {name} was created after the transaction began")
    if version < log.state.sealed_version or not (state := state or log.state_at(version)):
        raise QueryError(f"The history of {name} was erased after the transaction began")
    return of_the_past(name, state, [holder.state, log.state])


def of_the_past(
    name: TableName, state: TableState, later: Sequence[TableState]
) -> SnapshotChange | View:
    """It has the row policies of the first of `later` that has any, or else those that it had."""
    found = change(GetSnapshot(name), state)
    for table in (each.table for each in later if each.version >= 0):
        if isinstance(found, SnapshotChange) and isinstance(table, Table) and table.row_policies:
            return replace(found, table=replace(found.table, row_policies=table.row_policies))
    return found


def state_at(name: TableName, log: TableLog, time_ms: int, window_ms: int) -> TableState:
    """With a time of 0, the oldest that time travel reaches."""
    now = now_ms()
    if time_ms == 0:
        reached = max(log.version_at(now - window_ms), log.state.version - TIME_TRAVEL_COMMITS)
        if state := log.state_at(max(reached, log.state.sealed_version, 0)):
            return state
    if time_ms > now + _CLOCK_SKEW_MS:
        problem = "it is in the future"
    elif time_ms < now - window_ms:
        problem = f"time travel reaches back {window_ms / 3_600_000:g} hours"
    elif (version := log.version_at(time_ms)) < log.state.version - TIME_TRAVEL_COMMITS:
        problem = f"time travel reaches back {TIME_TRAVEL_COMMITS:,} commits"
    elif state := log.state_at(version):
        return state
    else:
        problem = "the table's history starts later"
    raise KeyakiError(f"Invalid snapshot time {time_ms} for table {name}: {problem}")
