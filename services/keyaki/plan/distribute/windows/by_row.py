"""Windows that need large rows in several orders: each gets only its columns, and a row's address.

The results are joined back by that address. So the wide rows move once, and no wave of one
window's shuffle computes another window again. Only stored rows have an address.
"""

from collections.abc import Awaitable, Callable, Sequence

from keyaki.algebra.build import all_of, fresh, only, passed
from keyaki.algebra.relations import Join, JoinKind, Project, Relation
from keyaki.algebra.trees import columns_of
from keyaki.plan.build import call
from keyaki.plan.distribute.stages import Distributor, planned_shuffle
from keyaki.plan.distribute.windows.in_ranges import WindowCalls
from keyaki.plan.estimates import estimate
from keyaki.plan.scan_chains import ScanChain

_ADDRESS_BYTES = 16


async def joined_by_row(
    planner: Distributor,
    rows: Relation,
    groups: Sequence[WindowCalls],
    compute: Callable[[Distributor, Relation, WindowCalls], Awaitable[Relation]],
) -> Relation | None:
    """None if the rows have no address, are few enough to go through each window whole, or are so
    many that the leaves could not hold even the results."""
    sizing, chain = planner.sizing, ScanChain.of(rows)
    if chain is None or chain.reads_addresses or sizing.slices(sizing.bytes_of(rows)) == 1:
        return None
    results = estimate(rows).rows * sum(_ADDRESS_BYTES + 8 * len(calls) for calls in groups)
    if sizing.waves(results / 2) > 1:  # A wave is half of what they hold.
        return None
    addressed, address = chain.with_addresses()
    partitions = sizing.partitions(sizing.bytes_of(addressed))
    joined: Relation = planned_shuffle(addressed, address, partitions)
    wanted = list(rows.columns)
    for calls in groups:
        needed = columns_of(*address, *(window for _, window in calls))
        narrow = only(addressed, (column for column in addressed.columns if column in needed))
        own, values = tuple(map(fresh, address)), [column for column, _ in calls]
        items = (*zip(own, address, strict=True), *passed(values))
        found = Project(await compute(planner, narrow, calls), items)
        is_same = all_of(call("$eq", *pair) for pair in zip(address, own, strict=True))
        joined = Join(JoinKind.LEFT, joined, await planner.hold(found, own, partitions), is_same)
        wanted += values
    return only(joined, wanted)
