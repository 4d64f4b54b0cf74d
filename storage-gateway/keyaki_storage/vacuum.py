"""Deletes what nothing can read any more.

The horizon is the oldest time whose snapshot a running query may hold: the time-travel window and
then a job's life ago, or later for a table with more commits than time travel reaches. A shard that
was written a job's life before the horizon, and was not live at it, is in no later snapshot, since
a shard that old is refused by any commit. That one rule covers shards that were replaced and those
that a failed attempt left behind. Objects that Keyaki did not write stay, wherever they are.

The exception is a shard that a pending write stream held at the horizon, which counts as live.

A clone or a snapshot table begins with shards in other folders, and never gains more of those. They
stay for as long as its oldest version has them.
"""

import re
from collections.abc import Collection
from contextlib import suppress

from prometheus_client import Counter

from keyaki.base.errors import Damaged
from keyaki.base.store import TEMPORARY, ObjectStore, StoredObject
from keyaki.base.store.layout import is_shard, own_objects
from keyaki.catalog.tables import TABLES, MaterializedView, TableName, groups_key
from keyaki.catalog.view_contents import ViewContents
from keyaki.shards.names import shards_between, written_ms
from keyaki_storage import snapshots, write_streams
from keyaki_storage.catalog_log import CatalogEntry, CatalogState
from keyaki_storage.commits import JOB_LIFE_MS
from keyaki_storage.storage import Storage
from keyaki_storage.table_log import TableLog

_TEMPORARY_LIFE_MS = 24 * 3600 * 1000
_TABLE_FOLDER = re.compile(f"{TABLES}([0-9a-f]{{32}})/")
_ENTRY_HEAD_BYTES = 4096

_DELETED = Counter("keyaki_vacuumed_objects", "Shards and other objects that vacuum deleted")


def vacuum_table(storage: Storage, name: TableName, log: TableLog, now_ms: int) -> None:
    hours = storage.catalog.state.time_travel_hours(name)
    store, horizon_ms = storage.store, _horizon(storage, hours, now_ms)
    if isinstance(log.state.table, MaterializedView):
        _vacuum_view(store, log, now_ms)
        return
    write_streams.forget_idle(storage, log, now_ms)
    by_count = log.version_at(now_ms - JOB_LIFE_MS) - snapshots.TIME_TRAVEL_COMMITS
    oldest = log.state_at(max(log.version_at(horizon_ms), by_count))
    if oldest is None:
        return
    horizon_ms = max(horizon_ms, oldest.time_ms)
    old = shards_between(store, log.prefix, 0, horizon_ms - JOB_LIFE_MS)
    kept = {*oldest.shards, *oldest.streams.held_keys()}
    if unused := [key for key in old if key not in kept and key not in log.state.shards]:
        _delete(store, [*set(unused) - lent_shards(storage, log.id)])
    log.trim(oldest, now_ms)  # Last, since a full disk has no room for its checkpoint.


def lent_shards(storage: Storage, table_id: str, excepted: Collection[str] = ()) -> set[str]:
    """The keys of all that may be read by the tables which began with shards of this one."""
    with storage.catalog.lock:
        lenders = storage.catalog.state.lenders
        borrowers = [id_ for id_ in lenders if table_id in lenders[id_] and id_ not in excepted]
    keys: set[str] = set()
    for borrower in borrowers:
        if (oldest := storage.logs.get(borrower).oldest_state()) is None:
            raise Damaged(f"The log of {TABLES}{borrower}, a clone of {TABLES}{table_id}, is lost")
        keys.update(oldest.shards)
    return keys


def _vacuum_view(store: ObjectStore, log: TableLog, now_ms: int) -> None:
    """Its shards are in no log, and have no past. Young ones may be a running refresh's."""
    contents = ViewContents.decoded(store.find(groups_key(log.id)))
    unused = {*contents.retired, *shards_between(store, log.prefix, 0, now_ms - JOB_LIFE_MS)}
    _delete(store, [*unused - contents.needed(now_ms)])


def vacuum_storage(storage: Storage, now_ms: int) -> None:
    """Deletes old catalog entries, scratch objects, and the folders of tables that have no name."""
    store, catalog = storage.store, storage.catalog

    def forget(state: CatalogState) -> CatalogEntry | None:
        def is_past(time_ms: int, hours: int | None) -> bool:
            return time_ms < _horizon(storage, hours, now_ms)

        former, dropped = state.former.items(), state.dropped.items()
        entry = CatalogEntry(
            former=[(k, None) for k, f in former if is_past(f.until_ms, f.time_travel_hours)],
            dropped=[
                (key, None)
                for key, each in dropped
                if is_past(each.dropped_ms, each.dataset.max_time_travel_hours)
            ],
            lenders=[(id_, None) for id_ in state.lenders.keys() - state.table_ids()],
        )
        return entry if entry.former or entry.dropped or entry.lenders else None

    scratch = own_objects(store, TEMPORARY)
    _delete(store, [old.key for old in scratch if old.modified_ms < now_ms - _TEMPORARY_LIFE_MS])
    folders = [match for key in store.folders(TABLES) if (match := _TABLE_FOLDER.fullmatch(key))]
    catalog.catch_up()
    if catalog.state.version < 0:
        return  # With its catalog lost, every table would look abandoned.
    while catalog.append(forget):  # A table's loans go only once it has.
        pass
    storage.usage.vacuum(now_ms)
    if oldest := catalog.state_at(catalog.version_at(_horizon(storage, None, now_ms))):
        catalog.trim(oldest, now_ms)
    with catalog.lock:
        known = catalog.state.table_ids()
    for folder in folders:
        if folder[1] not in known:
            objects = [*own_objects(store, folder[0])]
            if all(_touched_ms(found) < now_ms - JOB_LIFE_MS for found in objects):
                with suppress(Damaged):
                    lent = lent_shards(storage, folder[1])
                    delete_table(store, [found.key for found in objects if found.key not in lent])


def delete_table(store: ObjectStore, keys: list[str]) -> None:
    """Every Delta table's log has the same names, so its first entry must show it to be ours."""
    first = next((key for key in keys if key.endswith(".json")), None)
    if first and b'"keyaki":' in store.read(first, 0, _ENTRY_HEAD_BYTES):
        _delete(store, [key for key in keys if key != first])
        _delete(store, [first])
    else:
        _delete(store, [*filter(is_shard, keys)])


def _horizon(storage: Storage, hours: int | None, now_ms: int) -> int:
    return now_ms - storage.window_ms(hours) - JOB_LIFE_MS


def _touched_ms(found: StoredObject) -> int:
    """A folder store's copy is a hard link, which keeps the time of its source."""
    return written_ms(found.key) or found.modified_ms


def _delete(store: ObjectStore, keys: list[str]) -> None:
    store.delete(keys)
    _DELETED.inc(len(keys))
