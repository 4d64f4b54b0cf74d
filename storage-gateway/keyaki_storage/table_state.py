"""A table at one version, and the entries that take it from one version to the next."""

from collections import Counter, defaultdict, deque
from enum import StrEnum

from keyaki.core.tables import Field, Mode, Shard, Table
from keyaki.core.types import NUMERIC, Kind, Type, numeric
from keyaki_storage.journal import Entry, State

_RECENT_ENTRIES = 256


class Operation(StrEnum):
    """The names are those that Delta Lake's tools show in a table's history."""

    CREATE = "CREATE TABLE"
    ALTER = "ALTER TABLE"
    APPEND = "WRITE"
    STREAM = "STREAMING UPDATE"
    REWRITE = "MERGE"  # Any UPDATE, DELETE or MERGE.
    TRUNCATE = "TRUNCATE"
    EXPIRE = "DELETE"
    COMPACT = "OPTIMIZE"
    CHECKPOINT = "CHECKPOINT"


class TableEntry(Entry, kw_only=True):
    operation: Operation
    table: Table | None = None  # If it changed.
    add: tuple[Shard, ...] = ()
    remove: tuple[str, ...] = ()
    # In a checkpoint, which cannot work them out from the entries before it.
    modified_ms: int = 0
    rewritten: int = 0


class TableState(State[TableEntry]):
    table: Table  # From version 0 on. Its name is the one that it was last written under.

    def __init__(self) -> None:
        super().__init__()
        self.shards: dict[str, Shard] = {}
        self.modified_ms = 0
        self.rewritten = 0  # The last version at which DML or truncation changed rows.
        self.totals: Counter[str] = Counter()
        self.partitions: Counter[str] = Counter()
        self._decimals: defaultdict[str, Counter[tuple[int, int]]] = defaultdict(Counter)
        self._recent: deque[TableEntry] = deque(maxlen=_RECENT_ENTRIES)

    def apply(self, entry: TableEntry) -> None:
        super().apply(entry)
        if entry.table is not None:
            self.table = entry.table
        for key in entry.remove:
            self._count(self.shards.pop(key), -1)
        for shard in entry.add:
            self.shards[shard.key] = shard
            self._count(shard, 1)
        if entry.remove:
            self.partitions = +self.partitions
        if entry.operation is Operation.CHECKPOINT:
            self.modified_ms, self.rewritten = entry.modified_ms, entry.rewritten
            return
        self._recent.append(entry)
        if entry.operation is not Operation.COMPACT:
            self.modified_ms = entry.time_ms
        if entry.operation in (Operation.REWRITE, Operation.TRUNCATE):
            self.rewritten = entry.version

    def as_entry(self) -> TableEntry:
        return TableEntry(
            version=self.version,
            time_ms=self.time_ms,
            keys=dict(self.keys),
            operation=Operation.CHECKPOINT,
            table=self.table,
            add=tuple(self.shards.values()),
            modified_ms=self.modified_ms,
            rewritten=self.rewritten,
        )

    def size(self) -> int:
        return 2 + len(self.keys) + len(self.shards)  # With Delta's protocol and metaData.

    def entries_after(self, version: int) -> list[TableEntry] | None:
        """None if they are not all in memory."""
        count = self.version - version
        if not 0 <= count <= len(self._recent):
            return None
        return [self._recent[i] for i in range(-count, 0)]

    def types(self) -> tuple[Type, ...]:
        return tuple(self._type(field) for field in self.table.fields)

    def _type(self, field: Field) -> Type:
        if field.kind is not Kind.NUMERIC or field.mode is Mode.REPEATED:
            return field.type
        if not (decimals := +self._decimals[field.physical]):
            return NUMERIC
        scale = max(scale for _, scale in decimals)
        return numeric(max(p - s for p, s in decimals) + scale, scale)

    def _count(self, shard: Shard, sign: int) -> None:
        logical_bytes = 0
        for path, stats in shard.columns.items():
            logical_bytes += stats.bytes
            if stats.decimal:
                self._decimals[path][stats.decimal] += sign
        self.totals["rows"] += sign * shard.rows
        self.totals["bytes"] += sign * logical_bytes
        self.totals["stored_bytes"] += sign * shard.size
        if shard.partition is not None:
            self.partitions[shard.partition] += sign
