"""Cutting a plan into stages, while they run.

`planner.Planner.distribute` goes up the plan and turns each node into a *fragment*: a relation over
scans and exchanges that one stage could run. `spread` says how a fragment's rows lie across tasks.
Where a node needs them otherwise, the fragment below it is closed and given to `launcher`, and the
node reads that exchange instead. So stages are as few, and as fused, as the plan allows, and each
choice sees the true sizes of the stages before it.
"""

from keyaki.plan.distribute.planner import execute
from keyaki.plan.distribute.runner import Leaf, Outcome, Runner, StagePlan, Strategy

__all__ = ["Leaf", "Outcome", "Runner", "StagePlan", "Strategy", "execute"]
