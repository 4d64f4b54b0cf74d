"""ORDER BY and LIMIT: in the top mixer if the rows are few, else on one leaf, else by ranges.

Rows that end a query and are too many to gather are shuffled into ranges of their order, between
bounds drawn from a sample. Each task sorts one range, and writes it as the result's next shards.
"""

from collections.abc import Sequence
from dataclasses import replace

from keyaki.core.frames import decode_frame
from keyaki.core.types import BYTES, FLOAT64, INT64
from keyaki.plan.build import call
from keyaki.plan.distribute.context import Context
from keyaki.plan.distribute.launcher import whole
from keyaki.plan.estimates import estimate
from keyaki.plan.nodes import Delivery, Exchange, Merged, Native, PartialTop, RangeSort, Read, Top
from keyaki.sql import functions
from keyaki.sql.expressions import Column, Expr, SortKey
from keyaki.sql.relations import Project, Relation

_SAMPLE_ROWS = 10_000
_BOUND_BYTES = 256


async def distribute_top(context: Context, node: Top) -> Relation:
    """The node's input is already a fragment, and a split one."""
    launcher = context.launcher
    rows = node.input if node.count is None else _first(node, node.input)
    size = launcher.sizing.bytes_of(rows) if node.count is None else estimate(rows).bytes
    if launcher.sizing.is_mergeable(size):
        return _merged(node, rows)
    if node.count is not None or launcher.sizing.slices(size) == 1:
        rows = held = await launcher.hold(rows)
        size = held.exchange.bytes
        if node.count is not None or size <= context.strategy.result_limit:
            return replace(node, input=whole(held, Delivery.GATHER))
    return await _sorted_in_ranges(context, node, rows, launcher.sizing.partitions(size))


def _first(node: Top, rows: Relation) -> Relation:
    assert node.count is not None
    return PartialTop(rows, node.keys, node.count + node.offset)


def _merged(node: Top, partial: Relation) -> Relation:
    merge = None if node.count is None else lambda rows: _first(node, rows)
    return replace(node, input=Merged(partial.columns, partial, merge))


async def _sorted_in_ranges(context: Context, node: Top, rows: Relation, count: int) -> Relation:
    sample = await _sample(context, node, rows)
    bounds = [sample[len(sample) * i // count] for i in range(1, count)] if sample else []
    search = f"invoke(lambda _key: {_place_among(bounds, 0)}, {{0}})"
    number = Native(INT64, search, (_tie_broken(node, rows.columns),))
    exchange = Exchange(rows, (number,), count, is_ranged=True)
    return RangeSort(Read.of(exchange, Delivery.SHUFFLE), node.keys)


async def _sample(context: Context, node: Top, rows: Relation) -> list[bytes]:
    """Sorted keys of random rows. Any bounds give the right order; these give even ranges."""
    key, draw = Column.new("key", BYTES), Column.new("draw", FLOAT64)
    short = Native(BYTES, f"({{0}})[:{_BOUND_BYTES}]", (_tie_broken(node, [call("RAND")]),))
    drawn = Project(rows, ((key, short), (draw, call("RAND"))))
    lowest = Top(drawn, (SortKey(draw),), _SAMPLE_ROWS)
    held = await context.launcher.hold(_first(lowest, drawn), times=2)
    frame = (await context.launcher.gather(_merged(lowest, _first(lowest, held)))).frame
    return sorted(decode_frame(frame).column(0).to_pylist()) if frame else []  # None in EXPLAIN.


def _tie_broken(node: Top, by: Sequence[Expr]) -> Expr:
    """Bytes in the node's order. A hash at their end lets a bound part the rows of one key."""
    hashed = Native(INT64, f"hash({', '.join(f'{{{i}}}' for i in range(len(by)))})", tuple(by))
    return functions.sort_key((*node.keys, SortKey(hashed)))


def _place_among(bounds: Sequence[bytes], first: int) -> str:
    """A binary search, which counts the bounds that are no greater than `_key`."""
    if not bounds:
        return str(first)
    middle = len(bounds) // 2
    below = _place_among(bounds[:middle], first)
    above = _place_among(bounds[middle + 1 :], first + middle + 1)
    return f"CASE WHEN _key < unhex('{bounds[middle].hex()}') THEN {below} ELSE {above} END"
