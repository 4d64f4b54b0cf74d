"""Windows with one order, over partitions that are too large for a task: a task to each range.

The rows are shuffled into `ranges`. Small stages then read them for what the `calls` need from
other ranges, and the stage that computes the windows reads them last.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from keyaki.algebra.build import all_of, extend, fresh, integer, only, passed
from keyaki.algebra.expressions import (
    Column,
    SortKey,
    WindowCall,
)
from keyaki.algebra.relations import Aggregate, Filter, Join, JoinKind, Project, Relation, UnionAll
from keyaki.algebra.trees import columns_of
from keyaki.plan.build import aggregate_call, call
from keyaki.plan.distribute.sampling import keep_readable
from keyaki.plan.distribute.sorts import row_number
from keyaki.plan.distribute.stages import Distributor
from keyaki.plan.distribute.windows.calls import Ends, Margin, Needs, Reached
from keyaki.plan.distribute.windows.ranges import Ranges, cut_into_ranges
from keyaki.plan.distribute.windows.reach import has_distances, position
from keyaki.plan.nodes import (
    Delivery,
    Exchange,
    Measured,
    Native,
    PartialTop,
    RangeWindow,
    Read,
    looked_up,
)
from keyaki.types import FLOAT64, INT64

WindowCalls = list[tuple[Column, WindowCall]]


async def in_ranges(
    planner: Distributor, rows: Relation, calls: WindowCalls, source: Relation
) -> Relation:
    """`source` is the same rows, perhaps before other windows were added. It can still be read."""
    ranges = await cut_into_ranges(planner, rows, [window for _, window in calls], source)
    needs = Needs(ranges.tie, ranges.rows_before[-1] / len(ranges.bounds.homes))
    values = tuple((column, needs.add(window)) for column, window in calls)
    result = await _Stages(planner, ranges, needs, calls[0][1]).run()
    return Project(result, (*passed(rows.columns), *values))


class _Stages:
    def __init__(
        self, planner: Distributor, ranges: Ranges, needs: Needs, window: WindowCall
    ) -> None:
        self._planner, self._ranges, self._needs = planner, ranges, needs
        self._keys, self._order = window.partition_by, window.order_by
        self._own, self._other = needs.pair.own, needs.pair.other
        self._margins = [margin for margin in needs.windows if margin is not None]
        self._readers = 1 + len(self._margins) + (ranges.rows is ranges.held)
        reached = [margin for margin in self._margins if isinstance(margin, Reached)]
        self._has_numbers = any(margin.by_number for margin in reached)
        is_measured = any(has_distances(m.frame) and not m.by_number for m in reached)
        self._position = position(self._order[0]) if is_measured else Native(FLOAT64, "0e0", ())

    async def run(self) -> Relation:
        """The rows, with the columns of all the needs."""
        pairs = await self._pairs()
        rows = self._windows({m: await self._borrowed(m, pairs) for m in self._margins})
        if not self._needs.summaries:
            return rows
        merges = tuple((column, merge) for merge, column in self._needs.summaries.items())
        summaries = Aggregate(pairs, passed([self._own.place]), merges)
        is_own = call("$eq", self._ranges.place, self._own.place)
        # Every row has a match, and only a left join is sure to be estimated so.
        return Join(JoinKind.LEFT, rows, await self._planner.broadcast(summaries), is_own)

    def _windows(self, borrowed: dict[Margin, Read]) -> Relation:
        """A sort for each margin. The first numbers the rows, if equal ones still tie."""
        needs = self._needs
        rows: Relation = self._ranges.rows
        may_tie = rows is not self._ranges.held and len(needs.windows) > 1
        serial: tuple[SortKey, ...] = ()
        if self._has_numbers:
            rows, serial = self._numbered(rows), (SortKey(needs.number),)
        for margin, windows in needs.windows.items():
            calls = [
                (column, replace(w, order_by=w.order_by + serial) if needs.tie in w.order_by else w)
                for w, column in windows.items()
            ]
            if may_tie and not serial:
                number = Column.new("serial", INT64)
                calls.append((number, row_number(self._keys, (*self._order, needs.tie))))
                serial = (SortKey(number),)
            rows = _with_margin(rows, borrowed.get(margin), calls, self._ranges.place)
        return rows

    def _numbered(self, rows: Relation) -> Relation:
        ranges, own = self._ranges, Column.new("own", INT64)
        order = (*map(SortKey, self._keys), *self._order, self._needs.tie)
        before = looked_up(ranges.rows_before, ranges.place)
        number = Native(INT64, "({0} + {1} - 1)", (before, own))
        numbered = RangeWindow(rows, ((own, row_number((), order)),))
        size = looked_up([end - start for start, end in pairwise(ranges.rows_before)], ranges.place)
        added = ((self._needs.number, number), (self._needs.size, size))
        return Project(numbered, (*passed(rows.columns), *added))

    async def _fill(self, exchange: Exchange) -> Read:
        """A stage that reads the held ranges. They are let go after the last."""
        self._readers -= 1
        return await self._planner.fill(exchange, keep_inputs=self._readers > 0)

    async def _pairs(self) -> Relation:
        """A row for each range with each other range of its partition, or with NULLs if none."""
        ranges, own, other = self._ranges, self._own, self._other
        partials = [(column, partial) for partial, column in self._needs.partials.items()]
        partials += [
            (other.low, aggregate_call("MIN", self._position)),
            (other.high, aggregate_call("MAX", self._position)),
        ]
        before, bounds = ranges.rows_before, ranges.bounds
        lists = {
            other.partition: bounds.partitions,
            other.peers: bounds.peers,
            other.start: before[:-1],
            other.end: before[1:],
            other.last: [end - 1 for end in before[1:]],
        }
        summed = Aggregate(ranges.held, ((other.place, ranges.place),), tuple(partials))
        described = extend(summed, [(c, looked_up(each, other.place)) for c, each in lists.items()])
        others = (await self._fill(Exchange(described))).to_every_task()
        self._planner.scheduler.keep(others.exchange)
        owns = replace(others, output=own, picks=other)
        is_pair = [call("$eq", own.partition, other.partition), call("$ne", own.place, other.place)]
        return Join(JoinKind.LEFT, owns, others, all_of(is_pair))

    async def _borrowed(self, margin: Ends | Reached, pairs: Relation) -> Read:
        """Rows of other ranges, in the tasks that need them."""
        needs, ranges, pair = self._needs, self._ranges, self._needs.pair
        needed = columns_of(*needs.windows[margin])
        columns = [column for column in (*ranges.held.columns, needs.number) if column in needed]
        is_needed = [call("$eq", ranges.place, self._other.place)]
        if isinstance(margin, Ends):
            rows = self._ends([*columns, ranges.place])
            is_linked = pair.is_near(needs.back, needs.forward)
        else:
            rows, frame, at = ranges.held, margin.frame, self._position
            if margin.by_number:
                rows, pair, at = self._numbered(rows), pair.by_number(), needs.number
            is_linked = pair.may_reach(frame, pair.other.low, pair.other.high)
            if margin.is_summarized:
                is_linked = all_of([is_linked, call("$not", pair.is_within(frame))])
            if has_distances(frame):
                is_needed.append(pair.may_reach(frame, at, at))
        described = (*self._own, *self._other)
        links = await self._planner.broadcast(only(Filter(pairs, is_linked), described))
        lent = Join(JoinKind.INNER, rows, links, all_of(is_needed))
        target = self._own.place
        exchange = ranges.exchange(only(lent, [*columns, target]), target)
        is_retry = self._planner.strategy.wave_margin > 1
        if not (is_retry and isinstance(margin, Reached) and has_distances(margin.frame)):
            return await self._fill(exchange)
        # Each range may borrow more rows than it has, so they are left to come in waves. That
        # keeps the held ranges to the end, which a first attempt's waves leave no room for.
        keep_readable(self._planner, lent)
        return Read.of(exchange, Delivery.SHUFFLE, Measured())

    def _ends(self, columns: Sequence[Column]) -> Relation:
        """A row may be at several ends and is lent once, but so is each of some equal rows."""
        held, copy = self._ranges.held, Column.new("copy", INT64)
        same = (*(key.expr for key in self._order), self._ranges.tie)
        branches: list[Relation] = []
        for end, count in self._needs.ends.items():
            rows: Relation = only(held, columns)
            if end.value is not None:
                rows = Filter(rows, call("$not", call("$is_null", end.value)))
            copies = ((copy, row_number(same)),)
            branches.append(RangeWindow(PartialTop(rows, end.order, count), copies))
        if len(branches) == 1:
            return branches[0]
        repeat = Column.new("repeat", INT64)
        repeats = ((repeat, row_number((*same, copy))),)
        every = RangeWindow(UnionAll(branches[0].columns, tuple(branches)), repeats)
        return Filter(every, call("$eq", repeat, integer(1)))


def _with_margin(
    rows: Relation, borrowed: Read | None, calls: WindowCalls, place: Column
) -> Relation:
    """The borrowed rows take part in the windows. They have no place, by which they are dropped."""
    if borrowed is None:
        return RangeWindow(rows, tuple(calls))
    # A bare NULL takes the other branch's type, whose structs may lack the members that go unread.
    padded = (c if c in borrowed.column_set else Native(c.type, "NULL", ()) for c in rows.columns)
    margin = Project(borrowed, tuple(zip(map(fresh, rows.columns), padded, strict=True)))
    windows = RangeWindow(UnionAll(rows.columns, (rows, margin)), tuple(calls))
    return Filter(windows, call("$ne", place, integer(-1)))  # Which is estimated to drop few.
