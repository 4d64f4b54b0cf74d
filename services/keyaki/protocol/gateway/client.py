"""The root's view of the storage gateway.

Every call asks the gateway, so nothing here is ever stale. Snapshots are kept only so that the
gateway can answer with what has changed. A call that gets no answer is sent again for a while.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from cachetools import LRUCache
from msgspec.structs import replace

from keyaki.base.errors import KeyakiError, Reason, Unavailable
from keyaki.base.http.client import Peers
from keyaki.base.http.network import Reply, Request, Route
from keyaki.catalog import Dataset, DatasetName, PartitionSummary, Routine, TableSummary
from keyaki.catalog.tables import (
    Snapshot,
    TableName,
    View,
)
from keyaki.protocol import gateway

_SNAPSHOT_MEMORY = 256 << 20
_PATIENCE_SECONDS = 30  # Enough for a gateway to restart.
_COMMIT_PATIENCE_SECONDS = 120
_SILENCE_SECONDS = 60
_HOLD_SECONDS = 15
_LISTING_SECONDS = 10


class GatewayClient:
    """Whatever is missing raises NotFound, and whatever is in the way raises Duplicate."""

    def __init__(self, peers: Peers, address: str) -> None:
        self._peers = peers
        self._address = address
        self._snapshots: LRUCache[TableName, Snapshot] = LRUCache(_SNAPSHOT_MEMORY, _weight)

    async def snapshot(self, name: TableName, as_of_ms: int | None = None) -> Snapshot | View:
        """An unchanged table gives the very same object."""
        return (await self.read(gateway.GetSnapshot(name, as_of_ms)))[0]

    async def read(
        self, request: gateway.GetSnapshot
    ) -> tuple[Snapshot | View, gateway.TimeSpan | None]:
        name, as_of_ms = request.name, request.as_of_ms
        known = self._snapshots.get(name) if as_of_ms is None else None
        if known is not None:
            request = replace(request, known_id=known.table.id, known_version=known.version)
        change = await self._call(gateway.GET_SNAPSHOT, request)
        if isinstance(change, View):
            return change, None
        shards = change.added
        if known is not None and change.incremental:
            if (known.version, known.table) == (change.version, change.table):
                return known, change.span
            removed = set(change.removed)
            shards = (*(shard for shard in known.shards if shard.key not in removed), *shards)
        snapshot = Snapshot(change.table, change.version, shards, change.types)
        if as_of_ms is None:
            self._snapshots[name] = snapshot
        return snapshot, change.span

    async def moment(self) -> int:
        return await self._call(gateway.GET_MOMENT, None)

    async def versions(
        self, tables: Sequence[TableName], routines: Sequence[TableName] = ()
    ) -> list[str | None]:
        """For each name in turn, text that changes whenever it does, or None if it is missing.

        A table's is `Snapshot.stamp`, a view's is `View.stamp`, and a routine's is its etag.
        """
        request = gateway.GetVersions(tuple(tables), tuple(routines))
        return await self._call(gateway.GET_VERSIONS, request)

    async def change(
        self,
        route: Route[Request, Reply],
        request: Request,
        name: DatasetName | TableName | str,
        on_refusal: Callable[[], None] | None = None,
    ) -> Reply:
        """`on_refusal` is called if it is certain that the change will never be applied."""
        try:
            reply = await self._call(route, request, _COMMIT_PATIENCE_SECONDS, on_refusal)
        except Unavailable as error:
            # Told Unavailable, a client would run the job again, and might apply it twice.
            raise KeyakiError(
                f"The change to {name} may or may not have been applied. Check "
                f"before repeating it. {error}",
                reason=Reason.TIMEOUT,
            ) from None
        if isinstance(request, gateway.DeleteTable):
            self._snapshots.pop(request.name, None)
        return reply

    async def settle(self, request: gateway.Settle) -> bool:
        return await self._call(gateway.SETTLE, request)

    @asynccontextmanager
    async def rewriting(self, name: TableName, later_seconds: float = 0) -> AsyncIterator[None]:
        """Keeps compaction off a table, from before DML takes its snapshot until it commits."""
        hold = gateway.HoldCompaction(name, _HOLD_SECONDS)

        async def renew() -> None:
            while True:
                await asyncio.sleep(_HOLD_SECONDS / 3)
                with suppress(KeyakiError):
                    await self._call(gateway.HOLD_COMPACTION, hold)

        await self._call(gateway.HOLD_COMPACTION, hold)
        renewal = asyncio.create_task(renew())
        try:
            yield
        finally:
            renewal.cancel()
            await self.hold(name, later_seconds)

    async def hold(self, name: TableName, seconds: float) -> None:
        """It only saves work, and a hold lapses by itself."""
        with suppress(KeyakiError):
            hold = gateway.HoldCompaction(name, seconds)
            await self._peers.call(self._address, gateway.HOLD_COMPACTION, hold, timeout=1)

    async def stream(self, route: Route[Request, Reply], request: Request) -> Reply:
        """For streamed rows and write streams. It returns once its change is durable."""
        return await self._call(route, request)

    async def table(self, name: TableName) -> TableSummary:
        return await self._call(gateway.GET_TABLE, name)

    async def tables(self, dataset: DatasetName) -> list[TableSummary]:
        return await self._call(gateway.LIST_TABLES, dataset)

    async def materialized_views(self) -> list[TableSummary]:
        return await self._call(gateway.LIST_MATERIALIZED, None)

    async def partitions(self, name: TableName) -> list[PartitionSummary]:
        return await self._call(gateway.LIST_PARTITIONS, name)

    async def dataset(self, name: DatasetName) -> Dataset:
        return await self._call(gateway.GET_DATASET, name)

    async def datasets(self, project: str | None = None) -> list[Dataset]:
        """The datasets of one project, or of all."""
        found = await self._call(gateway.LIST_DATASETS, None)
        return [dataset for dataset in found if project in (None, dataset.name.project)]

    async def routine(self, name: TableName) -> Routine:
        return await self._call(gateway.GET_ROUTINE, name)

    async def routines(self, dataset: DatasetName) -> list[Routine]:
        return await self._call(gateway.LIST_ROUTINES, dataset)

    async def listing(self, known_version: int) -> gateway.Listing | None:
        """It is not sent again, since the root asks each second."""
        return await self._peers.call(
            self._address, gateway.GET_LISTING, known_version, timeout=_LISTING_SECONDS
        )

    async def spend(self, request: gateway.Spend) -> str | None:
        return await self._call(gateway.SPEND, request)

    async def usage(self) -> dict[str, int]:
        return await self._call(gateway.GET_USAGE, None)

    async def seal(self, name: TableName) -> bool:
        return await self._call(gateway.SEAL, name)

    async def purge(self, name: TableName) -> gateway.Purged:
        return await self._call(gateway.PURGE, name)

    async def _call(
        self,
        route: Route[Request, Reply],
        request: Request,
        patience: float = _PATIENCE_SECONDS,
        on_refusal: Callable[[], None] | None = None,
    ) -> Reply:
        deadline = None
        pause = 0.05
        while True:
            try:
                return await self._peers.call(
                    self._address, route, request, timeout=_SILENCE_SECONDS
                )
            except Unavailable:
                deadline = deadline or time.monotonic() + patience
                if time.monotonic() > deadline:
                    raise
            except KeyakiError:
                if on_refusal and deadline is None:  # An unanswered try may yet take effect.
                    on_refusal()
                raise
            await asyncio.sleep(pause)
            pause = min(2 * pause, 1)


def _weight(snapshot: Snapshot) -> int:
    return min(snapshot.memory(), _SNAPSHOT_MEMORY)
