"""Tables and views by name: reading them, creating them and committing to them.

Every method blocks, and first looks in the store for what other gateways have written. A commit
that races the drop or replacement of its table counts as having come just before it.
"""

import operator
import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from keyaki.base.errors import Conflict, Damaged, Duplicate, KeyakiError, Reason, Unavailable
from keyaki.base.store import ObjectStore, now_ms
from keyaki.catalog import Dataset, DatasetName, PartitionSummary, TableSummary
from keyaki.catalog.checks import check_table_name
from keyaki.catalog.tables import (
    MaterializedView,
    Shard,
    Table,
    TableName,
    TableOrView,
    View,
)
from keyaki.protocol import gateway
from keyaki.protocol.gateway import Commit, Disposition, Pin, SnapshotChange, TimeSpan
from keyaki.shards.names import fresh_shard_keys, view_objects
from keyaki_storage import commits, snapshots
from keyaki_storage.catalog_log import CatalogEntry, CatalogLog, CatalogState
from keyaki_storage.journal import KEY_LIFE_MS
from keyaki_storage.scratch import ScratchLimits
from keyaki_storage.table_log import OpenLogs, TableLog
from keyaki_storage.table_state import TableEntry
from keyaki_storage.usage import UsageLog

T = TypeVar("T")
R = TypeVar("R")
_Sent = TypeVar("_Sent", Table, View)

_PARALLEL_REQUESTS = 48
_RESENT_MS = 300_000  # Longer than the root goes on resending a commit.


class Storage:
    def __init__(self, store: ObjectStore, time_travel_ms: int) -> None:
        self.store = store
        self._time_travel_ms = time_travel_ms
        self.usage = UsageLog(store)
        self.catalog = CatalogLog(store, lambda ids: self.each(self._dropped, ids))
        self.logs: OpenLogs = OpenLogs(store, self.catalog)
        self.scratch = ScratchLimits(self.catalog, self.logs, self.each)
        self._requests = ThreadPoolExecutor(_PARALLEL_REQUESTS, "store")
        self._is_remote = store.local_path("") is None

    def window_ms(self, hours: int | None) -> int:
        """How far time travel reaches in a dataset with this `max_time_travel_hours`."""
        return self._time_travel_ms if hours is None else hours * 3_600_000

    def find(self, names: Sequence[TableName]) -> list[TableLog | None]:
        """Each name's log, up to date and without what has expired."""
        logs, faults = self._look_up(names)
        for name, log in zip(names, logs, strict=True):
            if log in faults:
                raise Damaged(f"Table {name} cannot be read. {faults[log]}")
        return logs

    def open(self, name: TableName) -> TableLog:
        [log] = self.find([name])
        if log is None:
            raise self.catalog.state.missing("Table", name)
        return log

    def last_seen(self, name: TableName) -> TableLog:
        """Perhaps out of date. It asks the store only about a table that it has not read."""
        table_id = self.catalog.state.tables.get(name)
        log = self.logs.get(table_id) if table_id else None
        return log if log and log.state.version >= 0 else self.open(name)

    def logs_in_use(self) -> list[TableLog]:
        """The logs of live tables that stay in memory."""
        with self.catalog.lock:
            live = set(self.catalog.state.tables.values())
        return [log for log in self.logs.evict() if log.id in live and log.state.version >= 0]

    def each(self, request: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Calls `request` on every item: at once if the store is remote, else one by one.

        Hold no journal's lock meanwhile: the threads that would serve you may be waiting for it.
        """
        return [*(self._requests.map(request, items) if self._is_remote else map(request, items))]

    def table(self, name: TableName) -> TableSummary:
        return snapshots.summary(self.store, name, self.open(name))

    def tables(self, dataset: DatasetName) -> list[TableSummary]:
        catalog = self.catalog.latest()
        with self.catalog.lock:
            names = catalog.table_names(dataset)
        return self._summaries(names)

    def materialized_views(self, _: None) -> list[TableSummary]:
        catalog = self.catalog.latest()
        with self.catalog.lock:
            names = [name for name, id_ in catalog.tables.items() if id_ in catalog.materialized]
        found = self._summaries(names) if names else []
        return [s for s in found if isinstance(s.table, MaterializedView) and not s.is_damaged]

    def _summaries(self, names: Sequence[TableName]) -> list[TableSummary]:
        logs, faults = self._look_up(names)
        return [
            snapshots.damaged_summary(name, log.state)
            if log in faults
            else snapshots.summary(self.store, name, log)
            for name, log in zip(names, logs, strict=True)
            if log
        ]

    def partitions(self, name: TableName) -> list[PartitionSummary]:
        log = self.open(name)
        with log.lock:
            return snapshots.partitions(name, log.state)

    def snapshot(self, request: gateway.GetSnapshot) -> SnapshotChange | View:
        if request.as_of_ms is not None:
            return self._as_of(request.name, request.as_of_ms)
        # Every transaction up to this time had prepared its tables before the log is read.
        last_ms = self.catalog.state.time_ms
        log = self.open(request.name)
        if last_ms != (latest_ms := self.catalog.state.time_ms):
            last_ms = latest_ms
            log.catch_up()
            log.follow_verdict()
        if request.at is not None:
            return snapshots.at_moment(request, log, self._log_at(request.name, request.at))
        with log.lock:
            first_ms = log.state.transacted_ms
            return snapshots.change(request, log.state, TimeSpan(first_ms, max(first_ms, last_ms)))

    def versions(self, request: gateway.GetVersions) -> list[str | None]:
        logs = self.find(request.tables)
        routines = map(self.catalog.state.routines.get, request.routines)
        return [
            *(log.state.stamp if log else None for log in logs),
            *(routine.etag if routine else None for routine in routines),
        ]

    def commit(self, commit: Commit) -> Table:
        name = commit.table.name
        try:
            [log] = self.find([name])
        except Damaged:
            if not commit.creates:
                raise
            log = None
        if commit.key in self.catalog.state.keys or self._was_applied_under_former_name(
            commit, log
        ):
            return _as_stored(commit.table, log)
        if log is None or commit.key not in log.state.keys:
            self.scratch.check_commit(commit, log)
        if log is None or commit.creates:
            try:
                return self._create_table(commit)
            except Duplicate:
                if commit.disposition is Disposition.CREATE:
                    raise
                log = self.open(name)  # Another job has just created it.
        if commit.key not in log.state.keys:
            commit = replace(commit, add=self._copied_in(commit.add, log))
            log.append(lambda state: commits.entry_for(commit, state), commit.key)
        return _as_stored(commit.table, log)

    def put_view(self, request: gateway.PutView) -> View:
        view, log = request.view, None
        with suppress(Damaged):
            [log] = self.find([view.name])
        if request.key not in self.catalog.state.keys:
            log = self._create(
                view, request.key, request.replace, lambda _, d: commits.view_creation(view, d)
            )
        return _as_stored(view, log)

    def update(self, request: gateway.UpdateTable) -> TableOrView:
        [log] = self.find([request.table.name])
        has_lost_name = request.table.id not in ("", log and log.id)
        if has_lost_name and self._has_applied(request.table.id, request.key):
            return request.table
        log = log or self.open(request.table.name)
        log.append(lambda state: commits.alteration(request, state), request.key)
        return snapshots.described(request.table.name, log.state)

    def rename(self, request: gateway.RenameTable) -> None:
        def propose(catalog: CatalogState) -> CatalogEntry:
            entry = catalog.without_table(request.name, request.new_name)
            catalog.dataset(DatasetName.of(request.new_name))
            if request.new_name in catalog.tables:
                raise Duplicate(f"Already Exists: Table {request.new_name}")
            entry.tables.append((request.new_name, catalog.tables[request.name]))
            return entry

        check_table_name(request.new_name)
        self.scratch.check_name(request.new_name)
        self.find([request.name, request.new_name])
        self.catalog.append(propose, request.key)

    def delete(self, request: gateway.DeleteTable) -> None:
        """Does not open the table's log, so that a damaged one can still be dropped."""
        self.catalog.change(lambda catalog: catalog.without_table(request.name), request.key)

    def settle(self, request: gateway.Settle) -> bool:
        """Fences each log for which the change might be on its way, and then looks for its key."""
        self.catalog.catch_up()
        self.catalog.append(lambda state: None if request.key in state.keys else CatalogEntry())
        with self.catalog.lock:
            catalog, ids = self.catalog.state, set[str | None]()
            if request.key in catalog.keys:
                return True
            if name := request.table:
                former = catalog.former_holders(name, request.sent_ms - _RESENT_MS)
                ids = {catalog.tables.get(name), *(table_id for table_id, _ in former)}
        for log in map(self.logs.get, filter(None, ids)):
            log.catch_up()
            log.fence(request.key)
            if request.key in log.state.keys:
                return True
        if request.sent_ms < now_ms() - KEY_LIFE_MS + _RESENT_MS:
            raise KeyakiError("It was too long ago to tell", reason=Reason.TIMEOUT)
        return False

    def _dropped(self, table_id: str) -> None:
        self.logs.close(table_id)
        if table_id in self.catalog.state.materialized:
            with suppress(KeyakiError):  # Vacuum deletes them with the rest of the folder.
                self.store.delete(view_objects(self.store, table_id))

    def _look_up(
        self, names: Sequence[TableName]
    ) -> tuple[list[TableLog | None], dict[TableLog, str]]:
        """What `find` gives, and what is wrong with each of those logs that cannot be read."""
        faults: dict[TableLog, str] = {}

        def catch_up(log: TableLog) -> None:
            try:
                log.catch_up()
            except Unavailable:
                raise
            except KeyakiError as error:
                faults[log] = error.message
            if log.state.version < 0:
                faults.setdefault(log, f"Its log is missing from {log.prefix}")

        # Names seldom move, so their logs are read in the same round trip as the catalog.
        guessed = {self.logs.get(id_) for id_ in map(self.catalog.state.tables.get, names) if id_}
        reads: list[Callable[[], None]] = [partial(catch_up, log) for log in guessed]
        self.each(operator.call, [self.catalog.catch_up, *reads])
        logs = [
            self.logs.get(id_) if id_ else None for id_ in map(self.catalog.state.tables.get, names)
        ]
        self.each(catch_up, {log for log in logs if log} - guessed)
        for log in logs:
            if log and log not in faults:
                log.follow_verdict()
        return [
            self._unexpired(name, log) if log and log not in faults else log
            for name, log in zip(names, logs, strict=True)
        ], faults

    def _was_applied_under_former_name(self, commit: Commit, named: TableLog | None) -> bool:
        """Whether the commit was applied, to a table that has since lost the name."""
        if commit.creates or (named and named.id == commit.table.id):
            return False
        if not commit.create_if_needed:
            return self._has_applied(commit.table.id, commit.key)
        # It may have gone to a table that another job created first.
        with self.catalog.lock:
            holders = self.catalog.state.former_holders(commit.table.name, now_ms() - _RESENT_MS)
        return any(self._has_applied(table_id, commit.key) for table_id, _ in holders)

    def _has_applied(self, table_id: str, key: str) -> bool:
        log = self.logs.get(table_id)
        with suppress(Damaged):
            log.catch_up()
        return key in log.state.keys

    def _create_table(self, commit: Commit) -> Table:
        def first_entry(log: TableLog, dataset: Dataset) -> TableEntry:
            shards = commit.add if commit.shares else self._copied_in(commit.add, log)
            return commits.creation(replace(commit, add=shards), dataset)

        if not (commit.creates or commit.create_if_needed):
            raise self.catalog.state.missing("Table", commit.table.name)
        replaces = commit.disposition is Disposition.REPLACE
        lenders = {shard.key.split("/")[1] for shard in commit.add if commit.shares}
        log = self._create(commit.table, commit.key, replaces, first_entry, sorted(lenders))
        return _as_stored(commit.table, log)

    def _create(
        self,
        table: TableOrView,
        key: str,
        replaces: bool,
        first_entry: Callable[[TableLog, Dataset], TableEntry],
        lenders: Sequence[str] = (),
    ) -> TableLog:
        """Starts its log, and only then gives it its name."""
        name = table.name

        def propose(catalog: CatalogState) -> CatalogEntry:
            catalog.dataset(DatasetName.of(name))
            if name in catalog.tables and not replaces:
                raise Duplicate(f"Already Exists: Table {name}")
            entry = catalog.without_tables([name] if name in catalog.tables else [])
            entry.tables = [(name, table_id)]
            entry.materialized = [table_id] if isinstance(table, MaterializedView) else []
            entry.lenders = [(table_id, tuple(lenders))] if lenders else []
            return entry

        self.scratch.check_creation(table)
        table_id = uuid.UUID(table.id).hex
        with self.catalog.lock:
            propose(self.catalog.state)
            dataset = self.catalog.state.dataset(DatasetName.of(name))
        log = self.logs.get(table_id)
        log.catch_up()
        if log.state.version < 0:
            entry = first_entry(log, dataset)
            log.append(lambda _: entry, key)
        elif key not in log.state.keys:
            raise Conflict(f"Table {name} was dropped or renamed while this job wrote to it")
        self.catalog.append(propose, key)
        return log

    def _copied_in(self, shards: tuple[Shard, ...], log: TableLog) -> tuple[Shard, ...]:
        def copy(shard: Shard) -> Shard:
            key = next(fresh_shard_keys(log.prefix))
            self.store.copy(shard.key, key)
            return replace(shard, key=key)

        is_home = all(shard.key.startswith(log.prefix) for shard in shards)
        return shards if is_home else tuple(self.each(copy, shards))

    def _unexpired(self, name: TableName, log: TableLog) -> TableLog | None:
        def drop(catalog: CatalogState) -> CatalogEntry | None:
            return catalog.without_table(name) if catalog.tables.get(name) == log.id else None

        expiry = log.expiry()
        if expiry.of_table:
            self.catalog.append(drop)
            return None
        if expiry.of_partition:
            log.expire_partitions()
        return log

    def _log_at(self, name: TableName, at: int | Pin) -> TableLog:
        """Of the table that had the name then."""
        with self.catalog.lock:
            catalog = self.catalog.state
            table_id = at.table_id if isinstance(at, Pin) else catalog.id_at(name, at)
            log, is_named = self.logs.get(table_id), catalog.tables.get(name) == table_id
        if not is_named:
            log.catch_up()
            log.follow_verdict()
        return log

    def _as_of(self, name: TableName, time_ms: int) -> SnapshotChange | View:
        [holder], _ = self._look_up([name])
        with self.catalog.lock:
            catalog = self.catalog.state
            window_ms = self.window_ms(catalog.time_travel_hours(name))
            log = self.logs.get(catalog.id_at(name, time_ms or now_ms()))
            is_named = log.id in catalog.tables.values()
        log.catch_up()
        log.follow_verdict()
        if holder and 0 < time_ms < holder.state.sealed_ms:
            raise KeyakiError(f"Invalid snapshot time {time_ms} for table {name}: it was erased")
        state = snapshots.state_at(name, log, time_ms, window_ms)
        # Today's policies guard the past: the table's own, or those of the one that replaced it.
        later = (log,) if is_named or holder is None else (holder, log)
        return snapshots.of_the_past(name, state, [each.state for each in later])


def _as_stored(sent: _Sent, log: TableLog | None) -> _Sent:
    """If a request is sent again, its name may since have gone to another kind, or to nothing."""
    stored = log and snapshots.described(sent.name, log.state)
    return stored if isinstance(stored, type(sent)) else sent
