"""Windows: each partition's rows go to one task, unless they are too many for it.

They are with no PARTITION BY, or if a sample shows a giant partition. Calls over whole partitions
then become a join with their `totals`, and the others are computed `in_ranges` of their order.
Large rows that are needed in several such orders get the results of each `by_row`.
"""

from dataclasses import replace

from keyaki.algebra.build import fresh, integer, only
from keyaki.algebra.expressions import Call, Expr, SortKey
from keyaki.algebra.relations import Aggregate, Filter, Relation, Window
from keyaki.algebra.trees import has_subquery
from keyaki.plan.distribute.ranges import cut_by_range
from keyaki.plan.distribute.sampling import can_run_again, hot_keys, keep_readable
from keyaki.plan.distribute.sizing import Sizing
from keyaki.plan.distribute.sorts import gathered_if_few
from keyaki.plan.distribute.spread import spread_of
from keyaki.plan.distribute.stages import Distributor
from keyaki.plan.distribute.windows.by_row import joined_by_row
from keyaki.plan.distribute.windows.calls import fits_ranges
from keyaki.plan.distribute.windows.in_ranges import WindowCalls, in_ranges
from keyaki.plan.distribute.windows.ranges import working_bytes
from keyaki.plan.distribute.windows.totals import is_total, with_totals
from keyaki.plan.estimates import estimate, most_rows
from keyaki.plan.lessons import Topic
from keyaki.plan.nodes import Delivery, LimitedWindow, PartialWindow, Read, has_run
from keyaki.types import BOOL

_MAX_PARTIAL_RANK = 1000
_HEADROOM = 3  # A task can take this many times the rows that it is usually given.


async def distribute_window(planner: Distributor, node: Window) -> Relation:
    """The node's input is already a fragment."""
    rows = node.input
    if isinstance(node, LimitedWindow):
        rows = _without_late_rows(node, planner.sizing.slots)
    by_keys: dict[frozenset[Expr], WindowCalls] = {}
    for column, call in node.calls:
        by_keys.setdefault(frozenset(call.partition_by), []).append((column, call))
    everywhere = by_keys.get(frozenset(), [])
    if orders := _by_order(everywhere):
        groups = [*orders, *(calls for key_set, calls in by_keys.items() if key_set)]
        if (joined := await _apart(planner, rows, groups, _totals_among(everywhere))) is not None:
            return joined
    # Coarse partitions go first, since finer ones can share their shuffle. All the rows go last,
    # so that the others still run in parallel.
    for key_set in sorted(by_keys, key=lambda key_set: (not key_set, len(key_set))):
        rows = await _over(planner, rows, by_keys[key_set])
    return rows


def _without_late_rows(node: LimitedWindow, slots: int) -> Relation:
    """A row that ranks too low in its own task does so among all the rows."""
    rows, ((number, ranking),) = node.input, node.calls
    keys, expected = ranking.partition_by, estimate(rows)
    stays = spread_of(rows).keeps_together(keys) or any(cut_by_range(rows, key) for key in keys)
    is_counted = all(expected.profile(key).is_counted for key in keys)
    keeps_most = is_counted and expected.distinct(*keys) * node.count > expected.rows / slots
    if stays or keeps_most or node.count > _MAX_PARTIAL_RANK or has_subquery(ranking):
        return rows
    own = fresh(number)
    is_early = Call(BOOL, "$le", (own, integer(node.count)))
    return only(Filter(PartialWindow(rows, ((own, ranking),)), is_early), rows.columns)


async def _over(planner: Distributor, rows: Relation, calls: WindowCalls) -> Relation:
    """The calls have the same partitions."""
    keys = calls[0][1].partition_by
    spread = spread_of(rows)
    stays = spread.keeps_together(keys)
    is_settled = not spread.is_split or (stays and planner.strategy.groups_in_partitions)
    can_part = all(is_total(call) or fits_ranges(call) for _, call in calls)
    if not is_settled and can_part and await _has_giant_partition(planner, rows, calls):
        return await _in_parts(planner, rows, calls)
    if stays:
        return Window(rows, tuple(calls))
    ranged = next(filter(None, (cut_by_range(rows, key) for key in keys)), None)
    if ranged is not None:
        return Window(ranged, tuple(calls))
    grouped = await planner.grouped(rows, keys)
    if keys and not _fits_one_task(planner.sizing, rows, calls):
        planner.scheduler.learn(_topic(rows, calls), grouped.exchange)
    return Window(grouped, tuple(calls))


def _topic(rows: Relation, calls: WindowCalls) -> Topic:
    """For how evenly the rows were shuffled."""
    return Topic.of(Window(rows, tuple(calls)), most_rows(rows))


def _fits_one_task(sizing: Sizing, rows: Relation, calls: WindowCalls) -> bool:
    return sizing.rounds(working_bytes(sizing, rows, len(calls)) * sizing.slots / _HEADROOM) == 1


async def _has_giant_partition(planner: Distributor, rows: Relation, calls: WindowCalls) -> bool:
    """Whether one has more than a task's share of rows that are too many for one task."""
    sizing, expected, keys = planner.sizing, estimate(rows), calls[0][1].partition_by
    if not keys:
        return not sizing.is_mergeable(expected.bytes)
    if _fits_one_task(sizing, rows, calls):
        return False
    tasks = sizing.partitions(working_bytes(sizing, rows, len(calls)) / _HEADROOM)
    is_suspect = expected.distinct(*keys) <= tasks or not planner.strategy.groups_in_partitions
    if not is_suspect and any(map(_is_costly, rows.walk())):  # A sample would repeat it.
        return False
    made = None if is_suspect else planner.scheduler.recall(_topic(rows, calls))
    if made and made.most_rows <= made.rows / tasks:
        return False
    return bool(await hot_keys(planner, rows, keys, tasks))


def _is_costly(node: Relation) -> bool:
    return isinstance(node, Aggregate | Window) or (isinstance(node, Read) and not has_run(node))


def _totals_among(calls: WindowCalls) -> WindowCalls:
    return [(column, call) for column, call in calls if is_total(call)]


def _by_order(calls: WindowCalls) -> list[WindowCalls]:
    """Without the totals."""
    groups: dict[tuple[SortKey, ...], WindowCalls] = {}
    for column, call in calls:
        if not is_total(call):
            groups.setdefault(call.order_by, []).append((column, call))
    return list(groups.values())


async def _apart(
    planner: Distributor, rows: Relation, groups: list[WindowCalls], totals: WindowCalls
) -> Relation | None:
    """Each group needs a shuffle of its own. The totals have the partitions of the first."""
    if len(groups) < 2:
        return None
    return await joined_by_row(planner, rows, [totals + groups[0], *groups[1:]], _over)


async def _in_parts(planner: Distributor, rows: Relation, calls: WindowCalls) -> Relation:
    totals, by_order = _totals_among(calls), _by_order(calls)
    if (joined := await _apart(planner, rows, by_order, totals)) is not None:
        return joined
    if totals:
        rows = await with_totals(planner, rows, totals)
    if by_order and not calls[0][1].partition_by:
        rows = await gathered_if_few(planner, rows)
        if has_run(rows) and not _fits_one_task(planner.sizing, rows, calls):
            rows = replace(rows, delivery=Delivery.SHARE)
    first, is_large = rows, planner.sizing.slices(planner.sizing.bytes_of(rows)) > 1
    if is_reread := len(by_order) > 1 and is_large and can_run_again(first):
        keep_readable(planner, first)
    for same in by_order:
        if spread_of(rows).is_split:
            rows = await in_ranges(planner, rows, same, first if is_reread else rows)
        else:
            rows = Window(rows, tuple(same))
    return rows
