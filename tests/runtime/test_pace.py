"""When work is cut finer for the sake of a slow leaf."""

import pytest

from keyaki.protocol.reports import LeafStats, StageReport
from keyaki.scheduler.pace import Pace


def stage(*tasks_and_ms, moved=0):
    leaves = [LeafStats(f"leaf{n}", tasks, run_ms=ms) for n, (tasks, ms) in enumerate(tasks_and_ms)]
    return StageReport(leaves=leaves, moved_tasks=moved)


SLOW_LEAF = stage((2, 900), (10, 900), moved=4)
OVERTAKEN = stage((2, 900), moved=1)
MOVED_AMONG_EQUALS = stage((29, 900), (35, 900), moved=3)
SKEWED = stage((1, 200), (1, 900))
EVEN = stage((6, 800), (6, 900))
BRIEF = stage((1, 8), (1, 9))
ONE_TASK = stage((1, 900))


@pytest.mark.parametrize(
    ("stages", "is_uneven"),
    [
        ([SLOW_LEAF], True),
        ([OVERTAKEN], True),
        ([SLOW_LEAF, BRIEF, ONE_TASK, SKEWED], True),
        ([EVEN, SLOW_LEAF], True),
        ([MOVED_AMONG_EQUALS], False),
        ([SKEWED], False),
        ([SLOW_LEAF, EVEN], False),
        ([SLOW_LEAF, MOVED_AMONG_EQUALS], False),
    ],
)
def test_only_a_slow_leaf_makes_work_finer(stages, is_uneven):
    pace = Pace()
    for report in stages:
        pace.note(report, leaves=2)
    assert pace.is_uneven == is_uneven
