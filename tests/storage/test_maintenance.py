import numpy as np
import pytest
from msgspec.structs import replace

from keyaki.base.errors import KeyakiError
from keyaki.base.store import TEMPORARY, now_ms
from keyaki.catalog.tables import (
    Field,
    MaterializedView,
    Mode,
    RangePartitioning,
    Shard,
    Table,
    groups_key,
    new_table_id,
)
from keyaki.catalog.view_contents import Run, StoredPart, ViewContents
from keyaki.protocol.gateway import Commit, DeleteTable, Disposition, PutView, UpdateTable
from keyaki.shards.reader import read_shard
from keyaki.types import Kind
from keyaki_storage import compaction
from tests.storage.gateway import HOUR_MS, ID, NAME, moment

# Past the test gateway's day of time travel, and two lives of a job.
LATER_MS = 40 * HOUR_MS


def test_compaction_keeps_rows_partitions_and_running_queries(gateway):
    table = gateway.create(partitioning=RangePartitioning("id", 0, 200, 100))
    for n in range(8):
        gateway.append(table, [n, 100 + n])
    running, modified_ms = gateway.shards(), gateway.table(NAME).table.modified_ms
    gateway.maintenance.tidy()
    gateway.maintenance.vacuum(now_ms())
    assert {shard.partition: shard.rows for shard in gateway.shards()} == {"0": 8, "100": 8}
    assert gateway.ids() == [*range(8), *range(100, 108)]
    assert gateway.table(NAME).table.modified_ms == modified_ms
    assert all(list(read_shard(gateway.store, shard, [ID])) for shard in running)


def test_compaction_merges_shards_of_different_schemas(gateway):
    items = Field("items", Kind.STRUCT, Mode.REPEATED, (ID,))
    table = gateway.create(items)
    for n in range(7):
        gateway.append(table, [[{"id": n}]])
    wider = replace(items, fields=(Field("note", Kind.STRING), ID))
    table = gateway.update(UpdateTable(replace(table, fields=(ID, wider)), None))
    gateway.append(table, [7], [[{"note": "new", "id": 7}]])
    before = gateway.rows()
    gateway.maintenance.tidy()
    assert len(gateway.shards()) == 1
    assert sorted(gateway.rows(), key=str) == sorted(before, key=str)
    assert before[0] == {"id": None, "items": [{"note": None, "id": 0}]}


def test_compaction_waits_while_dml_holds_the_table(gateway):
    table = gateway.create()
    for n in range(8):
        gateway.append(table, [n])
    gateway.hold(60)
    gateway.maintenance.tidy()
    assert len(gateway.shards()) == 8
    gateway.hold(0)
    gateway.maintenance.tidy()
    assert len(gateway.shards()) == 1


@pytest.mark.parametrize("partitioning", [None, RangePartitioning("id", 0, 9, 1)])
def test_partitions_keep_their_times_through_compaction_and_checkpoints(gateway, partitioning):
    table = gateway.create(partitioning=partitioning)
    gateway.append(table, [1])
    between = moment()
    for _ in range(100):
        gateway.append(table, [2])
    partitions, _ = gateway.partitions(NAME), moment()
    is_later = [partition.modified_ms > between for partition in partitions]
    assert is_later == ([False, True] if partitioning else [True])
    gateway.maintenance.tidy()
    assert len(gateway.shards()) <= 2
    assert gateway.partitions(NAME) == gateway.another().partitions(NAME) == partitions
    gateway.maintenance.vacuum(now_ms() + 100 * HOUR_MS)
    assert gateway.another().partitions(NAME) == partitions


def test_one_statement_after_another_starves_neither_compaction_nor_checkpoints(gateway):
    table = gateway.create()
    for n in range(0, 100, 10):
        gateway.hold(60)
        for step in range(10):
            gateway.append(table, [n + step])
        gateway.maintenance.tidy()
        gateway.hold(0)
    assert len(gateway.shards()) == 31
    assert gateway.ids() == list(range(100))
    assert any(key.endswith("checkpoint.parquet") for key in gateway.stored())


def test_compaction_does_not_bring_back_rows_that_another_gateway_deleted(gateway):
    table = gateway.create()
    shards = [gateway.append(table, [n])[0] for n in range(8)]
    gateway.another().commit(Commit(table=table, remove=(shards[0].key,), read_version=8))
    gateway.maintenance.tidy()
    assert gateway.ids() == list(range(1, 8))


@pytest.mark.parametrize("largest_commit", [2, 2000, 60_000])
def test_shard_count_and_rewriting_stay_bounded(largest_commit):
    sizes = np.random.default_rng(1).integers(1, largest_commit, 1500).tolist()
    live, rewritten = {}, 0
    for number, rows in enumerate(sizes):
        live[f"0-{number}-0"] = Shard(f"0-{number}-0", rows, rows)
        for group in list(compaction.choose([*live.values()], quiet=False)):
            total = sum(live.pop(shard.key).rows for shard in group)
            live[f"0-merged{number}-0"] = Shard(f"0-merged{number}-0", total, total)
            rewritten += total
        assert sum(shard.rows < 50_000 for shard in live.values()) <= 20
        assert sum(shard.rows < 250_000 for shard in live.values()) <= 50
    assert rewritten <= 7 * sum(sizes)


@pytest.mark.parametrize(("count", "rows"), [(6, 100_000), (12, 125_000), (16, 240_000)])
def test_compaction_leaves_a_load_spread_for_the_slots(count, rows):
    shards = [Shard(f"0-{writer}-0", rows, rows) for writer in range(count)]
    assert not list(compaction.choose(shards, quiet=True))


async def test_opening_a_table_costs_the_same_however_long_it_has_streamed(gateway, monkeypatch):
    monkeypatch.setattr("keyaki_storage.journal._ENTRIES_PER_CHECKPOINT", 10)
    gateway.create()
    for n in range(60):
        await gateway.stream([{"id": n}])
        gateway.maintenance.tidy()
    restarted, read = gateway.another(), []
    get = restarted.store.get
    monkeypatch.setattr(restarted.store, "get", lambda key: read.append(key) or get(key))
    assert len(restarted.shards()) < 16
    assert sum("_delta_log" in key for key in read) <= 13


def test_vacuum_deletes_old_history_and_abandoned_shards(gateway):
    table = gateway.create()
    gateway.append(table, [1])
    [live] = gateway.append(table, [2], disposition=Disposition.TRUNCATE)
    gateway.write(table, [3])
    gateway.write(replace(table, id=new_table_id()), [4])
    gateway.store.put(f"{TEMPORARY}uploads/{new_table_id()}/session", b"")
    gateway.store.put("tables/not-ours/file", b"")
    everything = gateway.stored()
    gateway.maintenance.vacuum(now_ms() + HOUR_MS)
    assert gateway.stored() == everything

    gateway.maintenance.vacuum(now_ms() + LATER_MS)
    log = f"{table.prefix}_delta_log/"
    assert [key for key in gateway.stored() if not key.startswith("catalog/")] == [
        live.key,
        f"{log}{2:020}.checkpoint.parquet",
        f"{log}{2:020}.json",
        f"{log}{2:020}.keyaki",
        f"{log}_last_checkpoint",
        "tables/not-ours/file",
    ]
    restarted = gateway.another()
    assert restarted.ids(NAME, now_ms()) == [2]
    restarted.append(table, [5])
    assert restarted.delta_rows() == [{"id": 2}, {"id": 5}]


def test_vacuum_keeps_only_the_shards_of_a_view_that_may_be_read(gateway):
    view = MaterializedView(name=NAME, id=new_table_id(), fields=(ID,), sql="FROM t")
    gateway.put_view(PutView(view, False))
    folder = Table(name=NAME, id=view.id, fields=(ID,))
    live, replaced, abandoned = (gateway.write(folder, [n])[0] for n in range(3))
    part = StoredPart(frozenset(), b"", (Run((), (live,)),))
    contents = ViewContents("build", {0: part}, {replaced.key: now_ms()})
    gateway.store.put(groups_key(view.id), contents.encoded())
    for later_ms, left in [
        (60_000, [live, replaced, abandoned]),
        (HOUR_MS, [live, abandoned]),
        (LATER_MS, [live]),
    ]:
        gateway.maintenance.vacuum(now_ms() + later_ms)
        assert {key for key in gateway.stored() if key.endswith("0.parquet")} == {
            shard.key for shard in left
        }


def test_history_is_bounded_by_commits_too(gateway, monkeypatch):
    monkeypatch.setattr("keyaki_storage.snapshots.TIME_TRAVEL_COMMITS", 2)
    table, times = gateway.create(), []
    for n in range(6):
        gateway.append(table, [n], disposition=Disposition.TRUNCATE)
        times.append(moment())
    everything = gateway.stored()
    gateway.maintenance.vacuum(now_ms())
    assert gateway.stored() == everything  # A running query may hold any of these snapshots.

    monkeypatch.setattr("keyaki_storage.vacuum.JOB_LIFE_MS", 0)
    gateway.maintenance.vacuum(now_ms())
    assert len(gateway.stored(f"{table.prefix}1")) == 3
    assert [gateway.another().ids(NAME, at) for at in times[3:]] == [[3], [4], [5]]
    with pytest.raises(KeyakiError, match="reaches back 2 commits"):
        gateway.ids(NAME, times[2])

    gateway.maintenance.vacuum(now_ms() + HOUR_MS)  # Until now, trimmed entries left a marker.
    assert sum(key.endswith(".json") for key in gateway.stored(table.prefix)) == 3


def test_a_dropped_table_stays_until_time_travel_cannot_reach_it(gateway):
    table = gateway.create()
    gateway.append(table, [1])
    gateway.delete(DeleteTable(NAME))
    gateway.maintenance.vacuum(now_ms() + 20 * HOUR_MS)
    assert gateway.stored(table.prefix)
    gateway.maintenance.vacuum(now_ms() + LATER_MS)
    assert gateway.stored("tables/") == []
    assert gateway.another().create().id != table.id


def test_a_gateway_that_slept_through_vacuum_does_not_fork_the_log(gateway, monkeypatch):
    table, sleeper = gateway.create(), gateway.another()
    sleeper.ids()
    for n in range(3):
        gateway.append(table, [n])
    gateway.maintenance.vacuum(now_ms() + LATER_MS)
    monkeypatch.setattr("keyaki_storage.journal._TRUSTED_SECONDS", 0)
    sleeper.append(table, [3])
    assert gateway.another().ids() == [0, 1, 2, 3]


def test_a_hold_keeps_every_gateways_compaction_off(gateway):
    table, other = gateway.create(), gateway.another()
    for number in range(10):
        gateway.append(table, [number])
    gateway.hold(60)
    assert len(other.shards()) == 10
    other.maintenance.tidy()
    assert len(other.shards()) == 10
    other.hold(0)
    gateway.maintenance.tidy()
    assert len(gateway.shards()) == 1


@pytest.mark.parametrize("log", ["catalog/", "_delta_log/"])
def test_a_log_that_is_trimmed_while_it_is_first_read_is_read_to_its_end(gateway, monkeypatch, log):
    table = gateway.create()
    for n in range(3):
        gateway.append(table, [n])
    gateway.create(name=replace(NAME, table="other"))
    starting = gateway.another()
    find = starting.store.find

    def trimmed_meanwhile(key):
        if key.endswith(f"{log}{1:020}.json"):
            gateway.maintenance.vacuum(now_ms() + LATER_MS)
        return find(key)

    monkeypatch.setattr(starting.store, "find", trimmed_meanwhile)
    assert starting.ids() == [0, 1, 2]
    starting.append(table, [3])
    assert gateway.ids() == [0, 1, 2, 3]
