"""Windows over a whole partition, as a join with its totals, so that the rows stay where they are.

    SUM(x) OVER (PARTITION BY k)   ->   t JOIN (SELECT k, SUM(x) FROM t GROUP BY k) USING (k)

A percentile is such a total too: of the rows that are numbered as its position says.
"""

from keyaki import functions
from keyaki.algebra.build import all_of, only
from keyaki.algebra.expressions import AggregateCall, Call, Column, Expr, SortKey, WindowCall
from keyaki.algebra.relations import Aggregate, Join, JoinKind, Project, Relation, Window
from keyaki.algebra.trees import columns_of, has_subquery
from keyaki.plan.distribute.sampling import can_run_again, keep_readable
from keyaki.plan.distribute.sorts import row_number
from keyaki.plan.distribute.stages import Distributor
from keyaki.plan.distribute.windows.calls import WHOLE, frame_of
from keyaki.plan.distribute.windows.in_ranges import WindowCalls
from keyaki.plan.effects import is_row_by_row
from keyaki.plan.nodes import Distributed, has_run
from keyaki.types import BOOL, INT64


def is_total(window: WindowCall) -> bool:
    is_aggregate = not functions.is_window_only(window.function.name)
    is_unordered = is_aggregate and not window.order_by and frame_of(window) == WHOLE
    return (is_unordered or _is_percentile(window)) and not has_subquery(window)


async def with_totals(planner: Distributor, rows: Relation, calls: WindowCalls) -> Relation:
    """The calls have the same partitions."""
    joined = rows = await _readable_twice(planner, rows)
    # Percentiles of different values are found apart, or each would carry the others' columns.
    by_order: dict[tuple[SortKey, ...], WindowCalls] = {}
    for column, window in calls:
        by_order.setdefault(window.order_by, []).append((column, window))
    for same in by_order.values():
        joined = await _joined(planner, joined, rows, same)
    return joined


async def _joined(
    planner: Distributor, rows: Relation, source: Relation, calls: WindowCalls
) -> Relation:
    """`source` is the same rows, without other totals."""
    keys = tuple((Column.new("key", key.type), key) for key in calls[0][1].partition_by)
    needed = columns_of(*(window for _, window in calls))
    narrow = only(source, (column for column in source.columns if column in needed))
    totals = _totals(Distributed(narrow.columns, narrow), keys, calls)
    totals = await planner.on_leaves(totals)
    # One stage cannot compute them too, since it would define the rows' columns twice.
    held = totals if has_run(totals) else await planner.hold(totals)
    same = all_of(Call(BOOL, "$not_distinct", (key, column)) for column, key in keys)
    left, right = (Distributed(side.columns, side) for side in (rows, held))
    joined = await planner.distribute(Join(JoinKind.INNER, left, right, same))
    return only(joined, (*rows.columns, *(column for column, _ in calls)))


def _is_percentile(window: WindowCall) -> bool:
    return window.function.name.startswith("PERCENTILE_")


async def _readable_twice(planner: Distributor, rows: Relation) -> Relation:
    """A scan is cheaper to repeat than to hold, and other rows may be too many to hold."""
    is_large = planner.sizing.slices(planner.sizing.bytes_of(rows)) > 1
    if not (has_run(rows) or is_row_by_row(rows) or (is_large and can_run_again(rows))):
        rows = await planner.hold(rows)
    keep_readable(planner, rows)
    return rows


def _totals(rows: Relation, keys: tuple[tuple[Column, Expr], ...], calls: WindowCalls) -> Relation:
    numbers: dict[WindowCall, Column] = {}
    aggregates: dict[AggregateCall, Column] = {}

    def named(expr: Expr) -> Expr:
        if isinstance(expr, AggregateCall):
            return aggregates.setdefault(expr, Column.new("total", expr.type))
        return expr.map(named)

    values: list[tuple[Column, Expr]] = []
    for column, window in calls:
        value: Expr = window.function
        if _is_percentile(window):
            numbering = row_number(window.partition_by, window.order_by)
            number = numbers.setdefault(numbering, Column.new("number", INT64))
            value = functions.percentile_by_number(window.function, number)
        values.append((column, named(value)))
    if numbers:
        rows = Window(rows, tuple((column, window) for window, column in numbers.items()))
    groups = Aggregate(rows, keys, tuple((column, each) for each, column in aggregates.items()))
    return Project(groups, (*((column, column) for column, _ in keys), *values))
