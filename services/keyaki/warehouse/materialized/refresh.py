"""Stores a view's rows: when asked to, and in the background once its tables have changed."""

import asyncio
import logging
import time

from msgspec.structs import replace

from keyaki.base.concurrency import Background, wait_a_while
from keyaki.base.errors import KeyakiError, Reason
from keyaki.base.pacing import paced
from keyaki.base.store import FORMAT, now_ms
from keyaki.catalog import Refresh
from keyaki.catalog.tables import MaterializedView
from keyaki.catalog.view_contents import StoredPart, ViewContents
from keyaki.leases.roster import Roster
from keyaki.plan.barriers import barriers_in
from keyaki.plan.views.parts import view_parts
from keyaki.plan.views.runs import PartRuns
from keyaki.scheduler.progress import Progress
from keyaki.warehouse.access import ADMIN
from keyaki.warehouse.gate import Reads
from keyaki.warehouse.lookup.names import NameScope
from keyaki.warehouse.lookup.statement_catalog import StatementCatalog
from keyaki.warehouse.materialized.groups import KnownView, build
from keyaki.warehouse.transaction import Transaction, Warehouse

log = logging.getLogger(__name__)

_OWNER = "materialized views"  # They share one turn in admission. No token can have this name.
_LIST_SECONDS = 30  # How soon a root learns what other roots have done.
_RELIST_SECONDS = 3
_RETRY_SECONDS = 60
_AT_ONCE = 2
_PASSING = (Reason.BACKEND_ERROR, Reason.RATE_LIMIT_EXCEEDED, Reason.TIMEOUT)


async def refresh(
    transaction: Transaction, known: KnownView, *, is_automatic: bool = False
) -> None:
    """Reads only the base rows that the view's runs do not cover."""
    async with known.turn, transaction.uncommitted:
        catalog = StatementCatalog(transaction, NameScope.inside(known.view.name))
        began_ms, earlier = now_ms(), await transaction.views.read(known.view)
        try:
            usable = earlier.parts if earlier.build == build() and not known.is_lost else {}
            parts = await paced(_parts, catalog, known.view, usable)
            stored = {place: await _updated(transaction, runs) for place, runs in parts.items()}
        except KeyakiError as error:
            transaction.views.note_failure(known, earlier, error)
            if is_automatic:  # Otherwise whoever asked is told of it.
                await _save(transaction, known, _failed(known, catalog, error), None)
            raise
        if transaction.dry_run:
            return
        shards = ViewContents(parts=stored).shards
        done = replace(
            _tried(catalog),
            time_ms=now_ms(),
            watermark_ms=began_ms,
            has_contents=bool(stored),
            stored_bytes=sum(shard.size for shard in shards),
        )
        transaction.uncommitted.offer(shards)  # A save that fails may still have named them.
        await _save(transaction, known, done, stored)


def _parts(
    catalog: StatementCatalog, view: MaterializedView, earlier: dict[int, StoredPart]
) -> dict[int, PartRuns]:
    """By their places, those that can be stored, each with the earlier runs that still fit it."""
    found, query = {}, catalog.view_query(view.name, view.sql)
    if barriers_in(query.relation):
        message = (
            f"Access Denied: refreshing {view.name} needs the right to every row that it reads"
        )
        raise KeyakiError(message, reason=Reason.ACCESS_DENIED)
    if any(snapshot.table.external for snapshot in catalog.snapshots):
        raise KeyakiError(f"{view.name} cannot be refreshed, since it now reads an external table")
    for place, part in enumerate(view_parts(query)):
        if growing := part.growing_tables():
            key, last = part.key(growing), earlier.get(place)
            runs = last.runs if last and last.key == key else ()
            found[place] = PartRuns(view, part, StoredPart(growing, key, runs))
    return found


async def _updated(transaction: Transaction, part: PartRuns) -> StoredPart:
    runs = []
    for batch in await paced(lambda: list(part.batches())):
        shards = batch.shards
        if batch.shares or not batch.is_merged:
            plan = await transaction.charged_plan(await paced(part.to_write, batch))
            shards = await transaction.write(plan, part.target)
        runs.append(await paced(part.run, batch, shards))
    return replace(part.stored, runs=tuple(runs))


def _tried(catalog: StatementCatalog) -> Refresh:
    reads = catalog.reads() or Reads((), (), ())
    return Refresh(FORMAT, build(), now_ms(), reads.tables, reads.routines, reads.versions)


def _failed(known: KnownView, catalog: StatementCatalog, error: KeyakiError) -> Refresh:
    failed = replace(_tried(catalog), failure=error.reason)
    if error.reason in _PASSING or error.reason is Reason.NOT_FOUND:
        failed = replace(failed, versions=None)
    if (last := known.refresh) is None:
        return failed
    failed = replace(failed, time_ms=last.time_ms, watermark_ms=last.watermark_ms)
    if last.build == failed.build:
        failed = replace(failed, has_contents=last.has_contents, stored_bytes=last.stored_bytes)
    return failed


async def _save(
    transaction: Transaction, known: KnownView, record: Refresh, parts: dict[int, StoredPart] | None
) -> None:
    await transaction.views.save(known, record, parts)
    found = await transaction.gate.find_target(known.view.name)
    if found is None or found.table.id != known.view.id:  # It was dropped meanwhile.
        await transaction.views.delete(known.view)


class Refresher:
    """Only a refresh asks for leaves, so those of an idle cluster can stay away.

    The senior root keeps views fresh. Any root builds one that it cannot use.
    """

    def __init__(self, warehouse: Warehouse, roster: Roster) -> None:
        self._warehouse = warehouse
        self._roster = roster
        self._views = warehouse.views
        self._checked: dict[str, float] = {}  # When each view was last looked at, by id.
        self._busy: set[str] = set()
        self._room = asyncio.Semaphore(_AT_ONCE)

    async def run(self) -> None:
        background = Background()
        try:
            while True:
                self._views.changed.clear()
                try:
                    await self._views.list(await self._warehouse.gate(ADMIN).materialized_views())
                    pause = self._start_due(background)
                except Exception as error:
                    log.warning("Materialized views were not listed: %r", error)
                    pause = _RELIST_SECONDS
                self._views.listed.set()
                await wait_a_while(self._views.changed, pause)
        finally:
            await background.cancel()

    def _start_due(self, background: Background) -> float:
        """Returns the seconds until there may be more to do."""
        views, now, pause = self._views.views, time.time(), float(_LIST_SECONDS)
        self._checked = {id_: moment for id_, moment in self._checked.items() if id_ in views}
        for id_, known in views.items():
            if known.view.refreshes and not (known.is_current and self._roster.seniors):
                if self._due(known) <= now and id_ not in self._busy:
                    self._checked[id_] = now
                    self._busy.add(id_)
                    background.start(self._refresh_if_changed(known))
                pause = min(pause, max(self._due(known) - now, 1))
        return pause

    def _due(self, known: KnownView) -> float:
        last, seconds = known.refresh, known.view.interval_ms / 1000
        checked = self._checked.get(known.view.id, 0)
        if last is None or not known.is_current or last.failure in _PASSING:
            return checked + min(seconds, _RETRY_SECONDS)
        return max(checked, last.tried_ms / 1000) + seconds

    async def _refresh_if_changed(self, known: KnownView) -> None:
        progress = Progress(f"refresh of {known.view.name}", owner=_OWNER)
        try:
            async with self._room:
                transaction, last = self._warehouse.transaction(ADMIN, progress), known.refresh
                if last and known.is_current and last.versions is not None:
                    reads = Reads(last.tables, last.routines, last.versions)
                    if await transaction.gate.are_current(reads):
                        return
                await refresh(transaction, known, is_automatic=True)
        except KeyakiError as error:
            log.warning("%s was not refreshed: %s", known.view.name, error.reason)
        finally:
            self._busy.discard(known.view.id)
