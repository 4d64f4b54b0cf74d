"""The life of a transaction's units of work: snapshots, charges, retries and cancellation.

A unit reads one snapshot of each table, has leaves write shards that nobody sees, and ends in one
of a `Transaction`'s changes. A script is a series of units, each started by `begin`. A dry run
takes the same path, but writes nothing. After BEGIN TRANSACTION the units read through
`HeldChanges`, which also takes their commits.
"""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Protocol, TypeVar

from cachetools import LRUCache
from msgspec.structs import replace

from keyaki.algebra.relations import Query, Relation
from keyaki.base.errors import Conflict, KeyakiError, Reason
from keyaki.base.http.network import Reply, Route
from keyaki.base.pacing import paced
from keyaki.base.store import ObjectStore, now_ms
from keyaki.catalog import DatasetName
from keyaki.catalog.access import Authorization
from keyaki.catalog.scratch import job_key_behind
from keyaki.catalog.tables import (
    PRIVATE_PROJECT,
    Shard,
    Snapshot,
    TableName,
    TableOrView,
    View,
    WriteTarget,
)
from keyaki.leases import commit_key
from keyaki.plan import Plan, prepare
from keyaki.protocol import gateway
from keyaki.protocol.extracts import ExtractPiece
from keyaki.protocol.gateway.client import GatewayClient
from keyaki.protocol.loads import LoadPiece
from keyaki.scheduler import Engine
from keyaki.scheduler.leftovers import Uncommitted, delete_unused
from keyaki.scheduler.progress import Progress
from keyaki.warehouse.budgets import Meter
from keyaki.warehouse.effects import Effect, Witness
from keyaki.warehouse.gate import Gate, Sight, is_of_session
from keyaki.warehouse.guesses import Guesses
from keyaki.warehouse.held_changes import HOLD_SECONDS, HeldChanges, Status
from keyaki.warehouse.materialized.groups import ViewStore

MAX_TRIES = 5

_Result = TypeVar("_Result")
_Change = TypeVar("_Change", bound=gateway.Change)


class Files(Protocol):
    """What is needed of `warehouse.external`, which stands on a transaction."""

    async def billed_bytes(self, plan: Plan) -> int: ...
    def reading(self, plan: Plan) -> AbstractAsyncContextManager[Plan]: ...


@dataclass(eq=False)
class Units:
    gate: Gate
    progress: Progress
    witness: Witness
    store: ObjectStore
    engine: Engine
    views: ViewStore
    streamed_tables: LRUCache[TableName, TableOrView]  # As last seen. The gateway checks.
    _gateway: GatewayClient
    dry_run: bool
    _meter: Meter | None
    _snapshots: dict[tuple[TableName, int | None], Future[Sight]] = field(default_factory=dict)
    referenced_tables: tuple[TableName, ...] = ()  # By the unit.
    _spans: list[gateway.TimeSpan] = field(default_factory=list)  # Of the unit's snapshots.
    begun: HeldChanges | None = None
    files: Files | None = None  # Only a query job's statements read external tables.
    guesses: Guesses = field(default_factory=Guesses)  # Of a dry run.
    _moment_ms: int | None = None  # If the unit reads its tables as they were then.
    _expected: Effect = field(default_factory=Effect)
    _is_changing: bool = False
    _is_cancelled: bool = False

    def __post_init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.uncommitted = Uncommitted(self.store)

    @property
    def open(self) -> HeldChanges | None:
        return self.begun if self.begun and self.begun.status is Status.OPEN else None

    def now(self) -> datetime:
        """It stands still in a transaction."""
        began_ms = self.open and self.open.began_ms
        return datetime.fromtimestamp(began_ms / 1000, UTC) if began_ms else datetime.now(UTC)

    async def moment(self) -> int:
        return now_ms() if self.dry_run else await self._gateway.moment()

    async def supervise(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        """Runs a job, so that a change that was made is never reported as cancelled.

        A unit that has begun to commit is let finish, and only the next one is cancelled.
        """
        task = asyncio.create_task(work)
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError:
                self._is_cancelled = True
                if not self._is_changing:
                    task.cancel()
        return task.result()

    def begin(self) -> None:
        """Starts a unit of work, which takes its own snapshots."""
        self._snapshots, self._spans, self._moment_ms = {}, [], None
        self._is_changing = False
        if self._is_cancelled:
            raise asyncio.CancelledError

    async def retrying(
        self, unit: Callable[[], Awaitable[_Result]], tries: int = MAX_TRIES
    ) -> _Result:
        """Runs the unit again if it loses a race. Shards that it does not commit are deleted."""
        charged = self.progress.bytes_scanned
        while True:
            try:
                async with self.uncommitted:
                    return await unit()
            except KeyakiError as error:
                if not is_lost_race(error):
                    raise
                self.progress.bytes_scanned = charged
                self.begin()
                if not (tries := tries - 1):
                    raise

    @asynccontextmanager
    async def rewriting(self, name: TableName) -> AsyncIterator[None]:
        """Units that rewrite one table take turns, since all but one of a race would lose.

        This only saves work. It is the gateway's check of each commit that keeps the table right.
        """
        hold = self._gateway.rewriting(self.gate.writable(name), HOLD_SECONDS if self.open else 0)
        async with self.engine.rewriting(name), hold:
            if self.open and name not in self.open.held:
                self.open.held.append(name)
            self.begin()  # To see what those who had their turn before have done.
            yield

    def start(self, call: Coroutine[Any, Any, _Result]) -> Future[_Result]:
        """Runs a call on the event loop, for the binder's thread."""
        return asyncio.run_coroutine_threadsafe(call, self._loop)

    def fetch(
        self, name: TableName, as_of_ms: int | None = None, via: Authorization | None = None
    ) -> Future[Sight]:
        """The unit's one snapshot of a table. Any thread may ask."""
        if not job_key_behind(name):
            self.gate.is_borrowed(name, via)  # It may have been fetched for another.
        if (found := self._snapshots.get((name, as_of_ms))) is None:
            found = self.start(self._sight(name, as_of_ms, via))
            self._snapshots[name, as_of_ms] = found
            self.progress.note_table(name)
        return found

    async def _sight(
        self, name: TableName, as_of_ms: int | None, via: Authorization | None
    ) -> Sight:
        if guessed := self.guesses.tables.get(name):
            return Sight(guessed)
        if as_of_ms is not None or job_key_behind(name):
            return (await self.gate.sight(name, as_of_ms, via))[0]
        begun, spans = self.open, self._spans
        at = begun.place_of(name) if begun else self._moment_ms
        sight, span = await self.gate.sight(name, None, via, at)
        if begun:
            return Sight(begun.seen(sight.found), sight.filters)
        spans += [span] if span else []
        return sight

    def read_whole_transactions(self, read: Callable[[], _Result]) -> _Result:
        """Reads again, at one moment, if a transaction was committed between two of its fetches.

        Blocks, so it is for a planning thread.
        """
        result, spans = read(), [*self._spans]
        if spans and max(span.first_ms for span in spans) > min(span.last_ms for span in spans):
            self._snapshots, self._spans = {}, []
            self._moment_ms = self.start(self.moment()).result()
            return read()
        return result

    @property
    def view_ids(self) -> set[str]:
        """Of the views that the unit has read."""
        sights = (f.result() for f in self._snapshots.values() if f.done() and not f.exception())
        return {sight.found.id for sight in sights if isinstance(sight.found, View)}

    async def snapshot(self, name: TableName, as_of_ms: int | None = None) -> Snapshot | View:
        return self.gate.whole(
            await asyncio.wrap_future(self.fetch(name, as_of_ms)), "copy or change"
        )

    async def prepare(self, query: Query | Relation) -> Plan:
        if isinstance(query, Relation):
            query = Query(query, tuple(column.name for column in query.columns))
        return await paced(prepare, query)

    async def charge(self, *plans: Plan) -> None:
        """Counts what the plans will read, and refuses them if it is more than the job may."""
        progress = self.progress
        progress.hides_rows |= any(plan.hides_rows for plan in plans)
        total = progress.bytes_scanned + sum(plan.bytes_scanned for plan in plans)
        for plan in plans:
            total += await self._files.billed_bytes(plan) if plan.over_files else 0
        if self._meter is not None:
            await self._meter.admit(total, is_hidden=progress.hides_rows)
        progress.bytes_scanned = total

    async def charged_plan(self, query: Query | Relation) -> Plan:
        await self.charge(plan := await self.prepare(query))
        return plan

    def runnable(self, plan: Plan) -> AbstractAsyncContextManager[Plan]:
        """The plan, once the rows of its external tables have been read."""
        return self._files.reading(plan) if plan.over_files else nullcontext(plan)

    @property
    def _files(self) -> Files:
        if self.files is None:
            raise KeyakiError("Only a query can read an external table")
        return self.files

    async def write(self, plan: Plan, target: WriteTarget) -> tuple[Shard, ...]:
        if self.dry_run:
            return ()
        async with self.runnable(plan) as ready:
            shards = await self.engine.write(ready, target, self.progress)
            self.uncommitted.add(shards)
        return tuple(shards)

    async def load(self, pieces: Sequence[LoadPiece], target: WriteTarget) -> tuple[Shard, ...]:
        shards = await self.engine.load(pieces, target, self.progress)
        self.uncommitted.add(shards)
        return tuple(shards)

    async def extract(self, pieces: Sequence[ExtractPiece], target: WriteTarget) -> list[Shard]:
        files = await self.engine.extract(pieces, target, self.progress)
        self.uncommitted.add(files)
        return files

    async def begin_outside_change(self, what: str) -> None:
        """One that the gateway does not make. From now on, a cancellation waits for the unit."""
        self._will_change()
        await self.witness.may_change(what)

    async def release(self, begun: HeldChanges, unused: Collection[str]) -> None:
        """Once it has ended, with the keys of the shards that it wrote in vain."""
        if not self.dry_run:
            await asyncio.gather(*(self._gateway.hold(name, 0) for name in begun.held))
            await delete_unused(self.store, unused)

    def expect(self, effect: Effect) -> None:
        """Says what the unit's change does, for whoever has to report it if this root is lost."""
        self._expected = effect

    def expect_to_replace(self) -> None:
        if ddl := self._expected.ddl:
            self.expect(replace(self._expected, ddl=dataclasses.replace(ddl, operation="REPLACE")))

    def _will_change(self) -> bool:
        """Once a change is found to be allowed. From then on, a cancellation waits for it."""
        self._is_changing = not self.dry_run
        return self._is_changing

    async def _change(
        self,
        route: Route[_Change, Reply],
        request: _Change,
        name: DatasetName | TableName,
        shards: Sequence[Shard] = (),
    ) -> Reply:
        async def send(request: _Change) -> Reply:
            return await self._gateway.change(route, request, name, self.uncommitted.offer(shards))

        if name.project == PRIVATE_PROJECT and not is_of_session(name):
            return await send(request)  # A temporary table goes with its script.
        key, table = commit_key(self.witness.lease), name if isinstance(name, TableName) else None
        effect = replace(
            self._expected,
            bytes_processed=0 if self.progress.hides_rows else self.progress.bytes_scanned,
            referenced_tables=self.referenced_tables,
        )
        async with self.witness.changing(gateway.Settle(key, table, now_ms()), effect):
            return await send(replace(request, key=key))


def is_lost_race(error: KeyakiError) -> bool:
    return isinstance(error, Conflict) or error.reason is Reason.CONDITION_NOT_MET
