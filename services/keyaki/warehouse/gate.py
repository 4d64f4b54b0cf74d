"""The one way to read the catalog or any rows, and the one place that asks whether one may.

Rows leave by `sight` or `snapshot`, for leaves to scan, or by `rows` and `result_rows`, for the
root to send. Only a `Sight` can stand for some of a table's rows; the others need the right to them
all, as do a table's sizes. A `Transaction` asks before each change. A refusal by name comes before
the gateway is asked anything, so it does not tell whether the name exists.
"""

import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

from msgspec.structs import replace

from keyaki.base.errors import Damaged, KeyakiError, NotFound
from keyaki.base.store import now_ms
from keyaki.catalog import Dataset, DatasetName, PartitionSummary, Routine, TableSummary
from keyaki.catalog.access import Authorization
from keyaki.catalog.scratch import job_key_behind, mark_of
from keyaki.catalog.tables import (
    PRIVATE_PROJECT,
    TEMPORARY_TABLES,
    Snapshot,
    Table,
    TableName,
    TableOrView,
    View,
)
from keyaki.protocol.gateway import GetSnapshot, Pin, TimeSpan
from keyaki.protocol.gateway.client import GatewayClient
from keyaki.shards.partitions import split_decorator
from keyaki.warehouse.access import Principal, Right
from keyaki.warehouse.access.directory import Account, Directory
from keyaki.warehouse.rows import Reading, RowSource, TableRows

TEMPORARY_DATASET = DatasetName(*TEMPORARY_TABLES)
JOB_LOG = TableName(PRIVATE_PROJECT, "_jobs", "log")

_SESSION_LOCATION = re.compile(r".*_[0-9a-f]{32}_in_(.{1,64})_of[0-9a-f]{32}(?:[$@].*)?")
_ACTIONS = {
    Right.READ: "read dataset",
    Right.APPEND: "write to dataset",
    Right.CHANGE: "write to dataset",
    Right.OWN: "manage who has access to dataset",
}

_Name = TypeVar("_Name", bound=DatasetName | TableName)


@dataclass(frozen=True)
class Reads:
    """What a query looked at. Its plan or its result can be used again while that is unchanged."""

    tables: tuple[TableName, ...]  # Views too.
    routines: tuple[TableName, ...]
    versions: tuple[str, ...]  # For each table, then each routine.
    # The directory's, if an authorized view or routine read what the principal may not.
    access_version: int | None = None


class Sight(NamedTuple):
    """A table or view, and the filters of which a row must pass one to be seen, if it must."""

    found: Snapshot | View
    filters: tuple[str, ...] | None = None


class ResultTable(Protocol):
    """The rows that a job keeps, which are a table to its owner."""

    @property
    def owner(self) -> str: ...
    def summary(self) -> TableSummary: ...
    async def rows(self) -> RowSource: ...
    async def snapshot(self) -> Snapshot: ...


class JobHistory(Protocol):
    """What the warehouse needs of `keyaki.jobs`, which is above it."""

    async def job_rows(self, principal: Principal, project: str) -> Sequence[Mapping[str, Any]]:
        """Rows for those of the principal's jobs that `JOB_LOG` may lack."""

    async def result(self, name: TableName) -> ResultTable: ...


def is_of_session(name: DatasetName | TableName) -> bool:
    is_temporary = isinstance(name, TableName) and name.is_temporary
    return is_temporary and re.search("_of[0-9a-f]{32}$", str(name)) is not None


def split_time(name: TableName) -> tuple[TableName, int | None]:
    """Of `table@1741168800000`, `table@-3600000` (an hour ago) or `table@0` (the oldest)."""
    table, at, time = name.table.partition("@")
    if not at:
        return name, None
    if re.fullmatch("-?[0-9]{1,15}", time) is None:
        raise KeyakiError(f"Invalid decorator @{time[:200]}: give one time, in milliseconds")
    time_ms = max(now_ms() + int(time), 1) if time.startswith("-") else int(time)
    return replace(name, table=table), time_ms


@dataclass(eq=False)
class Gate:
    """The warehouse as one principal sees it, for one request or job."""

    principal: Principal
    directory: Directory
    _gateway: GatewayClient
    _history: JobHistory
    _table_rows: TableRows
    _temporary: set[TableName] = field(default_factory=set)

    def may(self, right: Right, name: DatasetName | TableName) -> bool:
        if self.principal.is_admin or name in self._temporary:
            return True
        if isinstance(name, TableName) and ("$" in name.table or "@" in name.table):
            name = replace(name, table=re.split("[$@]", name.table)[0])
        if isinstance(name, TableName) and name.is_temporary:
            return right is not Right.OWN and name.table.endswith(self._session_mark)
        return right in self.directory.rights(self.principal, name)

    def require(self, right: Right, name: _Name) -> _Name:
        if not self.may(right, name):
            raise self.principal.denied(f"{_ACTIONS[right]} {name.project}:{name.dataset}")
        return name

    def writable(self, name: _Name) -> _Name:
        return self.require(Right.CHANGE, name)

    def is_borrowed(self, name: DatasetName | TableName, via: Authorization | None) -> bool:
        """Whether only the view or routine `via` may read it. Refuses what neither may."""
        dataset = DatasetName(name.project, name.dataset)
        if via and not self.may(Right.READ, name) and dataset in self.directory.authorizers(via):
            return True
        self.require(Right.READ, name)
        return False

    def check_definer(self, reader: Authorization) -> None:
        """Whoever writes an authorized view or routine could make it show all that it may read."""
        for dataset in self.directory.authorizers(reader):
            if not self.may(Right.READ, dataset):
                raise self.principal.denied(f"define {reader.name}, which {dataset} authorizes")

    def check_all_rows(self, table: TableOrView, action: str) -> None:
        if self.principal.visible_filters(table) is not None:
            raise self.principal.denied(
                f"{action} {table.name}, as its row access policies do not show it every row"
            )

    async def check_rewritable(self, name: TableName) -> None:
        """For any change but an append. There may be no such table yet."""
        self.writable(name)
        if (table := await self._guarding(name)) is not None:
            self.check_all_rows(table, "change")

    async def check_whole(self, name: TableName) -> None:
        """For rows that were found earlier, and are not fetched again. The table may be gone."""
        if (table := await self._guarding(self.require(Right.READ, name))) is not None:
            self.check_all_rows(table, "read, except by a query,")

    def accounts(self) -> Mapping[str, Account]:
        self.principal.check_admin("manage tokens")
        return self.directory.index.accounts

    async def usage(self) -> dict[str, int]:
        """Today's bytes, of the principal or, for an admin, of every token and the cluster."""
        spent = (await self._gateway.usage()).items()
        return {name: total for name, total in spent if self.principal.may_see_jobs_of(name)}

    def temporary_name(self, name: str, *, session_location: str | None) -> TableName:
        """A new name, which only this gate may read and write, whatever its principal's role.

        A session's is for any request by the principal, since clients use it outside the session.
        It holds the location, as all temporary tables share one dataset.
        """
        mark = f"_in_{session_location}{self._session_mark}" if session_location else ""
        unique = TableName(*TEMPORARY_TABLES, f"{name}_{uuid.uuid4().hex}{mark}")
        self._temporary.add(unique)
        return unique

    @cached_property
    def _session_mark(self) -> str:
        return f"_of{mark_of(self.principal.name)}"

    def keep_temporary(self, names: Iterable[TableName]) -> None:
        """Gives up the temporary names of tables that were dropped, or never made."""
        self._temporary.intersection_update(names)

    async def sight(
        self,
        name: TableName,
        as_of_ms: int | None = None,
        via: Authorization | None = None,
        at: int | Pin | None = None,
    ) -> tuple[Sight, TimeSpan | None]:
        if job_key_behind(name):
            return Sight(await (await self._result(name)).snapshot()), None
        self.is_borrowed(name, via)
        found, span = await self._gateway.read(GetSnapshot(name, as_of_ms, at))
        table = found.table if isinstance(found, Snapshot) else found
        return Sight(found, self.principal.visible_filters(table)), span

    def whole(self, sight: Sight, action: str) -> Snapshot | View:
        if isinstance(sight.found, Snapshot):
            if sight.found.table.external:
                name = sight.found.name
                raise KeyakiError(f"{name} is an external table, whose rows only a query can read")
            self.check_all_rows(sight.found.table, action)
        return sight.found

    async def snapshot(self, name: TableName, as_of_ms: int | None = None) -> Snapshot | View:
        sight, _ = await self.sight(name, as_of_ms)
        return self.whole(sight, "read, except by a query,")

    async def rows(self, name: TableName, pin: str = "") -> Reading:
        """Of a table, a partition (`table$20250305`), their past, or a query's result."""
        if job_key_behind(name):
            return Reading(await (await self._result(name)).rows())
        name, time_ms = split_time(self.require(Right.READ, name))
        if pin:
            await self.check_whole(split_decorator(name)[0])
        return await self._table_rows.read(self.snapshot, name, pin, time_ms)

    async def result_rows(self, result: ResultTable) -> RowSource:
        """For a caller that has the job at hand, and so need not find it by its result's name."""
        self.principal.check_owner(result.owner, "read this result")
        return await result.rows()

    async def summary(self, name: TableName) -> TableSummary:
        """The schema and size of whatever `rows` can read, or of a view."""
        if job_key_behind(name):
            return (await self._result(name)).summary()
        if "$" in name.table or "@" in name.table:
            rows = (await self.rows(name)).rows
            return TableSummary(Table(name=name, fields=rows.fields), rows.total)
        if not self.may(Right.APPEND, name):  # Clients fetch the schema before they append.
            self.require(Right.READ, name)
        return await self._shown(await self._gateway.table(name))

    async def target(self, name: TableName) -> TableSummary:
        """A table or view that is about to be changed."""
        return await self._shown(await self._gateway.table(self.require(Right.APPEND, name)))

    async def find_target(self, name: TableName) -> TableSummary | None:
        with suppress(NotFound):
            return await self.target(name)
        return None

    async def tables(
        self, name: DatasetName, via: Authorization | None = None
    ) -> list[TableSummary]:
        self.is_borrowed(name, via)
        return [await self._shown(summary) for summary in await self._gateway.tables(name)]

    async def materialized_views(self) -> list[TableSummary]:
        self.principal.check_admin("list the materialized views of every dataset")
        return await self._gateway.materialized_views()

    async def partitions(self, name: TableName) -> list[PartitionSummary]:
        table = await self._guarding(self.require(Right.READ, name))
        is_hidden = table is not None and self.principal.visible_filters(table) is not None
        return [] if is_hidden else await self._gateway.partitions(name)

    async def dataset(self, name: DatasetName) -> Dataset:
        return await self._gateway.dataset(self.require(Right.READ, name))

    async def location(self, name: TableName) -> str:
        """Its dataset's, for whoever has been shown the table, even if not the dataset."""
        if name.is_temporary and (found := _SESSION_LOCATION.fullmatch(name.table)):
            return found[1]
        return (await self._gateway.dataset(DatasetName.of(name))).location

    async def owned_dataset(self, name: DatasetName | TableName) -> Dataset:
        """For a change to what it grants on itself, or on that table."""
        self.require(Right.OWN, name)
        return await self._gateway.dataset(DatasetName(name.project, name.dataset))

    async def datasets(self, project: str | None) -> list[Dataset]:
        """Those that may be read, of one project or of all."""
        return [d for d in await self._gateway.datasets(project) if self.may(Right.READ, d.name)]

    async def routine(self, name: TableName, via: Authorization | None = None) -> Routine:
        self.is_borrowed(DatasetName.of(name), via)
        return await self._gateway.routine(name)

    async def routines(self, dataset: DatasetName) -> list[Routine]:
        return await self._gateway.routines(self.require(Right.READ, dataset))

    async def jobs(self, project: str) -> tuple[Sequence[Mapping[str, Any]], Snapshot | None]:
        """`JobHistory.job_rows`, and then the log, which the caller must filter by user."""
        rows = await self._history.job_rows(self.principal, project)
        with suppress(NotFound):
            if isinstance(log := await self._gateway.snapshot(JOB_LOG), Snapshot):
                return rows, log
        return rows, None

    async def are_current(self, reads: Reads) -> bool:
        """Whether this principal, asking now, would be shown the very same things."""
        if reads.access_version is not None:
            if reads.access_version != self.directory.index.version:
                return False
        elif not self.principal.is_admin:
            names: list[DatasetName | TableName] = [*map(DatasetName.of, reads.routines)]
            if not all(self.may(Right.READ, name) for name in [*names, *reads.tables]):
                return False
        if not reads.versions:
            return True
        return tuple(await self._gateway.versions(reads.tables, reads.routines)) == reads.versions

    async def _guarding(self, name: TableName) -> TableOrView | None:
        """The table, for its row policies. None if none can apply."""
        if not self.principal.is_admin:
            with suppress(NotFound, Damaged):
                return (await self._gateway.table(name)).table
        return None

    async def _shown(self, summary: TableSummary) -> TableSummary:
        """Without its size, unless every row may be read. A view's stored rows count too."""
        table, is_hidden = summary.table, not self.may(Right.READ, summary.table.name)
        for name in summary.refresh.tables if summary.refresh else ():
            base = await self._guarding(name)
            is_hidden |= base is not None and self.principal.visible_filters(base) is not None
        if is_hidden or self.principal.visible_filters(table) is not None:
            return TableSummary(table, is_damaged=summary.is_damaged, hides_size=True)
        return summary

    async def _result(self, name: TableName) -> ResultTable:
        result = await self._history.result(name)
        self.principal.check_owner(result.owner, f"read table {name}")
        return result
