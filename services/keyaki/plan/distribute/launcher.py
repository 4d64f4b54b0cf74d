"""Runs a fragment as a stage, after the shuffles that feed it.

A shuffle is only planned until its reader is launched. If it then looks too large to hold, it runs
in waves: each reruns the producer for some of the partitions, reads them, and lets them go.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from keyaki.core.concurrency import all_or_none
from keyaki.core.stages import Gather, Hold, Piece, StageReport, Write
from keyaki.core.tables import Shard, WriteTarget
from keyaki.core.types import BOOL, INT64
from keyaki.plan.build import integer
from keyaki.plan.distribute.runner import Runner, StagePlan, Strategy
from keyaki.plan.distribute.sizing import Sizing
from keyaki.plan.distribute.spread import spread_of
from keyaki.plan.distribute.tasks import TaskMaker
from keyaki.plan.estimates import estimate
from keyaki.plan.inspect import everything, has_volatile
from keyaki.plan.nodes import Delivery, Exchange, Held, Merged, Native, Read, Top
from keyaki.plan.outline import listed, outline
from keyaki.plan.text import statement_text
from keyaki.sql.expressions import Expr
from keyaki.sql.relations import Aggregate, Filter, Relation, Window

# Waves within waves multiply. Past this, failing for memory is kinder than running for days.
_MAX_RERUNS = 64


class Launcher:
    def __init__(self, runner: Runner, strategy: Strategy) -> None:
        self._runner = runner
        self._strategy = strategy
        self._tasks = TaskMaker(runner.leaves, strategy.hot_partition)
        self.sizing = Sizing(runner.leaves, strategy)

    async def hold(
        self, fragment: Relation, keys: Sequence[Expr] = (), partitions: int = 1
    ) -> Read:
        """Runs a fragment now. Its rows stay on the leaves that made them."""
        exchange = Exchange(await self.settle(fragment), tuple(keys), partitions)
        await self._fill(exchange)
        exchange.rows = sum(held.rows for held in exchange.held)
        return Read.of(exchange, Delivery.SHUFFLE if keys else Delivery.SHARE)

    async def settle(self, fragment: Relation) -> Relation:
        """A fragment that leaves can run: what must run in a mixer is run now."""
        if _merged_in(fragment) is None:
            return fragment
        return Read.of(await self.gather(fragment), Delivery.BROADCAST)

    async def gather(self, fragment: Relation, *, stored: bool = False) -> Exchange:
        """Runs a fragment now, and brings its rows up the tree."""
        merged = _merged_in(fragment)
        in_slots = fragment if merged is None else merged.partial
        if self._waves(in_slots) > 1:
            in_slots = await self.hold(in_slots)
        output = Gather(self._strategy.result_limit)
        if merged is not None:
            merge_sql = merged.merge and statement_text(merged.merge(merged)).sql
            output = Gather(
                output.max_bytes, merge_sql, statement_text(fragment, stored=stored).sql
            )
        exchange = Exchange(fragment, rows=round(estimate(fragment).rows))
        ((stage, report),) = await self._run(
            in_slots, output, stored=stored and merged is None, shown=fragment
        )
        exchange.stages, exchange.frame = [stage], report.frame
        return exchange

    async def write(self, fragment: Relation, target: WriteTarget) -> list[Shard]:
        runs = await self._run(await self.settle(fragment), Write(target), stored=True)
        return [shard for _, report in runs for task in report.tasks for shard in task.shards]

    async def _fill(self, exchange: Exchange, wave: Expr | None = None, times: int = 1) -> None:
        producer = exchange.producer if wave is None else Filter(exchange.producer, wave)
        runs = await self._run(producer, Hold(exchange.partitions), into=exchange, times=times)
        exchange.stages = [stage for stage, _ in runs]
        exchange.held = [
            Held(Piece(task.leaf, stage, task.index, partition), rows, size)
            for stage, report in runs
            for task in report.tasks
            for partition, (rows, size) in enumerate(
                zip(task.partition_rows, task.partition_bytes, strict=True)
            )
        ]
        exchange.bytes = sum(held.bytes for held in exchange.held)

    async def _run(
        self,
        fragment: Relation,
        output: Hold | Gather | Write,
        *,
        stored: bool = False,
        into: Exchange | None = None,
        shown: Relation | None = None,
        times: int = 1,
    ) -> list[tuple[int, StageReport]]:
        """One stage for each wave. `times` is how often later stages' waves will run it."""
        is_partitioned = into is not None and into.partitions > 1
        extra = _partition_of(into) if into is not None and is_partitioned else None
        statement = statement_text(fragment, stored=stored, extra=extra)
        exchanges = list(dict.fromkeys(read.exchange for read in statement.reads.values()))
        planned = [exchange for exchange in exchanges if exchange.rows is None]
        waves, slots = min(self._waves(fragment), _MAX_RERUNS // times), len(self._tasks.slots)
        in_waves = [exchange for exchange in planned if waves > 1 and _can_rerun(exchange)]
        await all_or_none(self._fill(e, times=times) for e in planned if e not in in_waves)
        runs: list[tuple[int, StageReport]] = []
        for wave in range(waves):
            await all_or_none(
                self._fill(exchange, _in_wave(exchange, slots, wave, waves), times=times * waves)
                for exchange in in_waves
            )
            partitions = range(spread_of(fragment).partitions)
            own = [partition for partition in partitions if partition // slots % waves == wave]
            expected = estimate(fragment)
            reads = statement.reads.items()
            stage = StagePlan(
                id=self._runner.next_stage_id(),
                sql=statement.sql,
                tasks=self._tasks.make(fragment, statement, self.sizing.rounds(fragment), own),
                output=output,
                inline={name: r.exchange.frame for name, r in reads if r.exchange.frame},
                steps=_steps(shown or fragment, into if is_partitioned else None),
                tables=sorted({str(scan.snapshot.table.name) for scan in statement.scans.values()}),
                inputs={s: r.delivery for _, r in reads for s in r.exchange.stages},
                expected_rows=expected.rows / waves,
                expected_bytes=expected.bytes / waves,
            )
            runs.append((stage.id, await self._runner.run(stage)))
            self._runner.release(s for exchange in in_waves for s in exchange.stages)
        done = (e for e in exchanges if not e.keep and (e in planned or times == 1))
        self._runner.release(stage for exchange in done for stage in exchange.stages)
        return runs

    def _waves(self, fragment: Relation) -> int:
        exchanges = {node.exchange for node in fragment.walk() if isinstance(node, Read)}
        planned = (e for e in exchanges if e.rows is None and _can_rerun(e))
        wanted = self.sizing.waves(sum(estimate(exchange.producer).bytes for exchange in planned))
        return max(
            1, min(wanted, math.ceil(spread_of(fragment).partitions / len(self._tasks.slots)))
        )


def planned_shuffle(fragment: Relation, keys: Sequence[Expr], partitions: int) -> Read:
    return Read.of(Exchange(fragment, tuple(keys), partitions), Delivery.SHUFFLE)


def whole(read: Read, delivery: Delivery = Delivery.BROADCAST) -> Read:
    return replace(read, delivery=delivery)


def _merged_in(fragment: Relation) -> Merged | None:
    return next((node for node in fragment.walk() if isinstance(node, Merged)), None)


def _partition_of(exchange: Exchange) -> Expr:
    """Keys are widened first, since equal values of different widths hash apart.

    DuckDB's own hash tables use the low and the top bits of the same hash, so this takes others.
    """
    keys = ", ".join(
        f"CAST({{{i}}} AS {_braces(key.type.logical().duckdb())})"
        for i, key in enumerate(exchange.keys)
    )
    template = f"CAST(((hash({keys}) >> 26) & 4194303) % {exchange.partitions} AS INTEGER)"
    return Native(INT64, template, exchange.keys)


def _braces(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _in_wave(exchange: Exchange, slots: int, wave: int, waves: int) -> Expr:
    arguments = (_partition_of(exchange), *map(integer, (slots, waves, wave)))
    return Native(BOOL, "({0} // {1} % {2} = {3})", arguments)


def _can_rerun(exchange: Exchange) -> bool:
    """Whether every run of the producer is sure to give each row the same partition."""
    producer = exchange.producer
    for node in everything(producer):
        has_results = isinstance(node, Aggregate) and bool(node.aggregates) and node is not producer
        if has_results or isinstance(node, Top | Window):
            return False
        if isinstance(node, Read) and node.exchange.rows is None and not _can_rerun(node.exchange):
            return False
    return not has_volatile(producer)


def _steps(fragment: Relation, into: Exchange | None) -> list[str]:
    steps = outline(fragment)
    if into is None:
        return steps
    return [f"Hash by {listed(into.keys)}", *(f"  {step}" for step in steps)]
