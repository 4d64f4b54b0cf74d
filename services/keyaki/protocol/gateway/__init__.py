"""The storage gateway's routes and their messages."""

import uuid
from enum import StrEnum

import msgspec

from keyaki.base.http.network import Route
from keyaki.base.store import now_ms
from keyaki.catalog import Dataset, DatasetName, PartitionSummary, Routine, TableSummary
from keyaki.catalog.access import Identity
from keyaki.catalog.schedules import Schedule
from keyaki.catalog.tables import (
    AnyView,
    ColumnDefault,
    DeletionVector,
    Shard,
    Table,
    TableName,
    TableOrView,
)
from keyaki.types import Type

CLUSTER = ""  # In place of a token's name.


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """A request that may be sent again: one whose key was lately applied is not applied twice.

    A key from `leases.commit_key` is refused once its lease has ended.
    """

    key: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)


class Disposition(StrEnum):
    """What a commit does about the rows, or the table, that it finds."""

    APPEND = "append"
    TRUNCATE = "truncate"  # Replace the rows, and the schema too if `partition` is None.
    TRUNCATE_DATA = "truncate_data"  # Replace the rows, and keep the schema as it is by then.
    IF_EMPTY = "if_empty"  # Duplicate if there are rows.
    CREATE = "create"  # Duplicate if the name is taken.
    REPLACE = "replace"  # The name moves to this table, which has a new id.


class Commit(Change, frozen=True, kw_only=True):
    """One atomic change to a table. A Conflict means that nothing changed.

    `table` is the one that the shards were written for: as a snapshot gave it, or a new one with an
    id from `new_table_id`. Shards from another table's folder are copied in, unless it `shares`.
    """

    table: Table
    disposition: Disposition = Disposition.APPEND
    create_if_needed: bool = False
    add: tuple[Shard, ...] = ()
    remove: tuple[str, ...] = ()  # Keys of shards, which must still be live.
    # By the keys of shards that stay, vectors to replace those that they had at `read_version`.
    vectors: dict[str, DeletionVector] = {}
    partition: str | None = None  # Confines `add`, TRUNCATE and IF_EMPTY to this partition.
    # Fields that `table` adds or relaxes from REQUIRED become part of the schema.
    extend_schema: bool = False
    # The snapshot that an UPDATE, DELETE or MERGE read. It conflicts with later commits of that
    # kind, and with truncation. Plain appends count as having come after it, except
    # that a TRUNCATE which read a snapshot conflicts with every later commit.
    read_version: int | None = None
    shares: bool = False  # For a table that is created: its shards stay where they are.

    @property
    def only_appends(self) -> bool:
        changes = self.remove or self.vectors or self.extend_schema or self.create_if_needed
        return self.disposition is Disposition.APPEND and not changes and self.read_version is None

    @property
    def creates(self) -> bool:
        return self.disposition in (Disposition.CREATE, Disposition.REPLACE)


class CommitAll(Change, frozen=True):
    """Commits to several tables, none of them new, at once or not at all."""

    commits: tuple[Commit, ...]


class PutView(Change, frozen=True):
    view: AnyView  # With an id from `new_table_id`.
    replace: bool


class UpdateTable(Change, frozen=True):
    table: TableOrView
    etag: str | None


class RenameTable(Change, frozen=True):
    name: TableName
    new_name: TableName


class DeleteTable(Change, frozen=True):
    name: TableName


class Pin(msgspec.Struct, frozen=True):
    """The version of a table that a transaction has read."""

    table_id: str
    version: int
    is_exact: bool = False  # Otherwise a later one with the same rows will do, and is better.


class GetSnapshot(msgspec.Struct, frozen=True):
    name: TableName
    as_of_ms: int | None = None  # 0 is as long ago as can be.
    # In place of that: a time from GET_MOMENT, or what was read at such a time.
    at: int | Pin | None = None
    known_id: str = ""
    known_version: int = -1


class SnapshotChange(msgspec.Struct, frozen=True, tag=True):
    """How a snapshot differs from the one that the client knows, or from an empty one."""

    table: Table
    version: int
    types: tuple[Type, ...]
    added: tuple[Shard, ...]
    removed: tuple[str, ...]
    incremental: bool
    span: "TimeSpan | None" = None  # Of a table as it is now.


class TimeSpan(msgspec.Struct, frozen=True):
    """The moments, by the catalog's clock, at which a snapshot has just the transactions that had
    committed. Snapshots with no moment in common may show a part of one.
    """

    first_ms: int
    last_ms: int


class GetVersions(msgspec.Struct, frozen=True):
    tables: tuple[TableName, ...]
    routines: tuple[TableName, ...]


class Settle(msgspec.Struct, frozen=True):
    """Asks whether a change was applied, once its lease has ended. The answer stays true."""

    key: str
    table: TableName | None  # The one that it was for, unless it was for a dataset.
    sent_ms: int


class HoldCompaction(msgspec.Struct, frozen=True):
    name: TableName
    seconds: float


class PutDataset(Change, frozen=True):
    dataset: Dataset
    update: bool
    etag: str | None = None


class DeleteDataset(Change, frozen=True):
    name: DatasetName
    cascade: bool


class UndropDataset(Change, frozen=True):
    name: DatasetName
    dropped_ms: int | None = None  # If not the last of that name.


class PutIdentity(Change, frozen=True):
    name: str
    identity: Identity | None  # None deletes it.
    etag: str | None = None  # Of the one that it replaces. None if it is new.


class PutSchedule(Change, frozen=True):
    name: str
    schedule: Schedule | None
    etag: str | None = None


class Listing(msgspec.Struct, frozen=True):
    """What every root keeps of the catalog, so that a request need not ask for it."""

    version: int
    identities: list[Identity]
    datasets: list[Dataset]  # Those with an access list.
    schedules: list[Schedule]


class Spend(msgspec.Struct, frozen=True):
    """Counts bytes against the day's budgets, unless that would pass one of them."""

    bytes: int
    limits: dict[str, int]  # By the name of a token, or CLUSTER.


class Purged(msgspec.Struct, frozen=True):
    names: list[TableName]  # That the table and those purged with it have lately had.
    folders: list[str]  # From which shards were deleted.
    relatives: list[TableName]  # Other tables that began with its rows, or it with theirs.


class PutRoutine(Change, frozen=True):
    routine: Routine
    replace: bool
    etag: str | None = None  # Of the routine that it must replace.


class DeleteRoutine(Change, frozen=True):
    name: TableName


class InsertRows(Change, frozen=True):
    name: TableName
    body: bytes  # The JSON of tabledata.insertAll, as the client sent it.
    defaults: dict[str, ColumnDefault] = {}
    etag: str | None = None  # Of the table that `defaults` are for. Another is conditionNotMet.
    sent_ms: int = msgspec.field(default_factory=now_ms)  # For the first time.
    may_use_template: bool = True  # A templateSuffix names another table, and may create it.


class RowError(msgspec.Struct, frozen=True):
    reason: str
    location: str
    message: str


class RowErrors(msgspec.Struct, frozen=True):
    """An entry of `insertErrors`, in the form that BigQuery's clients read."""

    index: int
    errors: tuple[RowError, ...]


COMMIT = Route("commit", Commit, Table)
COMMIT_ALL: Route[CommitAll, None] = Route("commit-all", CommitAll, None)
# A time after every commit so far, and before every transaction that has yet to commit.
GET_MOMENT: Route[None, int] = Route("moment", None, int)
SETTLE = Route("settle", Settle, bool)
INSERT = Route("insert", InsertRows, list[RowErrors])
GET_SNAPSHOT: Route[GetSnapshot, SnapshotChange | AnyView] = Route(
    "snapshot", GetSnapshot, SnapshotChange | AnyView
)
GET_VERSIONS = Route("versions", GetVersions, list[str | None])
HOLD_COMPACTION: Route[HoldCompaction, None] = Route("hold-compaction", HoldCompaction, None)

GET_TABLE = Route("tables/get", TableName, TableSummary)
LIST_TABLES = Route("tables/list", DatasetName, list[TableSummary])
LIST_PARTITIONS = Route("tables/partitions", TableName, list[PartitionSummary])
LIST_MATERIALIZED: Route[None, list[TableSummary]] = Route(
    "views/materialized", None, list[TableSummary]
)
PUT_VIEW: Route[PutView, AnyView] = Route("views/put", PutView, AnyView)
UPDATE_TABLE: Route[UpdateTable, TableOrView] = Route("tables/update", UpdateTable, TableOrView)
RENAME_TABLE: Route[RenameTable, None] = Route("tables/rename", RenameTable, None)
DELETE_TABLE: Route[DeleteTable, None] = Route("tables/delete", DeleteTable, None)

GET_DATASET = Route("datasets/get", DatasetName, Dataset)
LIST_DATASETS: Route[None, list[Dataset]] = Route("datasets/list", None, list[Dataset])
PUT_DATASET = Route("datasets/put", PutDataset, Dataset)
DELETE_DATASET: Route[DeleteDataset, None] = Route("datasets/delete", DeleteDataset, None)
UNDROP_DATASET = Route("datasets/undrop", UndropDataset, Dataset)

# Takes the version that the root has. None if nothing has changed since.
GET_LISTING: Route[int, Listing | None] = Route("listing", int, Listing | None)
PUT_IDENTITY: Route[PutIdentity, None] = Route("identities/put", PutIdentity, None)
PUT_SCHEDULE: Route[PutSchedule, None] = Route("schedules/put", PutSchedule, None)
# Gives the name whose budget would be passed.
SPEND: Route[Spend, str | None] = Route("usage/spend", Spend, str | None)
GET_USAGE: Route[None, dict[str, int]] = Route("usage/get", None, dict[str, int])

# The two steps of erasing a table's history. The first is repeated until it gives True.
SEAL = Route("erasure/seal", TableName, bool)
PURGE = Route("erasure/purge", TableName, Purged)

GET_ROUTINE = Route("routines/get", TableName, Routine)
LIST_ROUTINES = Route("routines/list", DatasetName, list[Routine])
PUT_ROUTINE = Route("routines/put", PutRoutine, Routine)
DELETE_ROUTINE: Route[DeleteRoutine, None] = Route("routines/delete", DeleteRoutine, None)
