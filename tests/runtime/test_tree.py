"""What mixers do by themselves: moving tasks off slow leaves, regrouping and relaying."""

import psutil
import pytest
import pytest_asyncio
from msgspec.structs import replace

from keyaki.protocol.stages import Hold, Task
from keyaki.protocol.work import Partitioned, Work
from tests.runtime.rig import open_rig, pieces, rows_of, stage, until
from tests.support.service import throttled

pytestmark = pytest.mark.asyncio(loop_scope="module")

LEAVES = 6


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def rig(tmp_path_factory):
    async with open_rig(tmp_path_factory.mktemp("rig"), fan_in=3, max_direct_leaves=5) as rig:
        await rig.start("mixer", *["leaf"] * LEAVES)
        rig.leaves_in_order = sorted(rig.leaves, key=lambda leaf: leaf.url)
        yield rig


def movable(arguments):
    return arguments[0], replace(arguments[1], is_pinned=False)


def held_bytes(rig):
    return sum(leaf.metric("keyaki_held_bytes") for leaf in rig.leaves)


async def count_partitions(attempt, held, count):
    sql = "SELECT min(k), max(k), count(*), count(DISTINCT s) FROM x"
    reader, _ = stage(attempt, sql, number=1)
    work = Work(rule=Partitioned(list(range(count)), {"x": held.held.outputs}))
    return rows_of(await attempt.run(reader, work))


async def test_small_pieces_are_regrouped_in_each_subtree(rig):
    sql = "SELECT range % 11 AS k, 's' || range AS s, (range % 11)::INTEGER FROM range(11000)"
    async with rig.tree.attempt("job") as attempt:
        held = await attempt.run(*stage(attempt, sql, Hold(12)))
        senders = [sum(output.has_rows(p) for output in held.held.outputs) for p in range(12)]
        assert senders == [2] * 11 + [0]
        await until(lambda: held_bytes(rig) < 1.2 * sum(held.held.bytes))
        expected = [(k, k, 1000 * LEAVES, 1000) for k in range(11)]
        assert await count_partitions(attempt, held, 12) == [*expected, (None, None, 0, 0)]
    await until(lambda: held_bytes(rig) == 0)


async def test_a_hot_keys_pieces_stay_where_they_are(rig):
    sql = "SELECT k, 's' AS s, k FROM (SELECT (range < 10)::INTEGER AS k FROM range(100000))"
    async with rig.tree.attempt("job") as attempt:
        held = await attempt.run(*stage(attempt, sql, Hold(2)))
        assert [output.task for output in held.held.outputs] == [*range(LEAVES)]
        expected = [(0, 0, 99990 * LEAVES, 1), (1, 1, 10 * LEAVES, 1)]
        assert await count_partitions(attempt, held, 2) == expected


async def test_a_broadcast_is_passed_on_and_then_let_go(rig):
    def sent():
        return [leaf.metric("keyaki_shuffle_bytes_total", direction="sent") for leaf in rig.leaves]

    async with rig.tree.attempt("job") as attempt:
        lone = [Task(0, attempt.leaves[4].address)]
        sql = "SELECT hash(range) AS h FROM range(200000)"
        held, before = await attempt.run(*stage(attempt, sql, Hold(), tasks=lone)), sent()
        sql, broadcasts = "SELECT count(DISTINCT h) FROM x", {"x": pieces(held)}
        report = await attempt.run(*stage(attempt, sql, number=1, broadcasts=broadcasts))
        assert rows_of(report) == [(200000,)] * LEAVES
        size = sum(held.held.bytes)
        copies = [round((now - then) / size) for then, now in zip(before, sent(), strict=True)]
        assert (sum(copies), max(copies)) == (LEAVES - 1, 3)
        await until(lambda: held_bytes(rig) < 1.1 * size)


async def test_an_idle_leaf_takes_tasks_from_a_long_line(rig):
    async with rig.tree.attempt("job") as attempt:
        busy, idle = (leaf.address for leaf in attempt.leaves[:2])
        tasks = [Task(index, busy if index else idle) for index in range(12)]
        report = await attempt.run(*movable(stage(attempt, "SELECT 1", tasks=tasks)))
    assert rows_of(report) == [(1,)] * 12
    assert report.moved_tasks > 0


@pytest.mark.parametrize("with_its_leaf", [True, False])
async def test_a_stragglers_task_runs_twice_and_counts_once(rig, with_its_leaf):
    slow, quick = rig.leaves_in_order[:2]
    sql = "SELECT count(*) FILTER (hash(range) % 2 < 2) AS n FROM range(30000000)"
    processes = slow.slots + [psutil.Process(slow.process.pid)] * with_its_leaf
    async with rig.tree.attempt("job", heavy=True) as attempt:
        tasks = [Task(0, slow.url), Task(1, quick.url)]
        with throttled(processes, share=0.02):
            held = await attempt.run(*movable(stage(attempt, sql, Hold(), tasks=tasks)))
        assert (held.repeated_tasks, held.moved_tasks) == (1, 1)
        assert [output.leaf for output in held.held.outputs] == [quick.url] * 2
        reader = [Task(0, slow.url, exchanges={"x": pieces(held)})]
        report = await attempt.run(*stage(attempt, "SELECT sum(n) FROM x", number=1, tasks=reader))
        assert rows_of(report) == [(60000000,)]
    async with rig.tree.attempt("next") as attempt:
        assert attempt.is_uneven
    await until(lambda: held_bytes(rig) == 0)
