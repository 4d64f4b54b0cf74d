"""One attempt at a query, on the leaves and mixers that it pinned when it began."""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Annotated

import msgspec

from keyaki.base.concurrency import Background, Breaker
from keyaki.base.errors import KeyakiError, Unavailable
from keyaki.base.http.client import Peers
from keyaki.placement.tree import RELAY_FAN_OUT, regroup_level, shape_tree
from keyaki.plan.kept.residents import Borrowing
from keyaki.protocol.dispatch import (
    RELEASE,
    RELEASE_BRANCH,
    RUN_STAGE,
    RUN_TASK,
    SPENT_MS,
    Assignment,
    Branch,
    BranchRelease,
    Dispatch,
    Release,
)
from keyaki.protocol.members import TreeSize
from keyaki.protocol.reports import StageReport
from keyaki.protocol.stages import Gather, Hold, Stage
from keyaki.protocol.work import Work
from keyaki.scheduler.membership import Crew
from keyaki.scheduler.pace import Pace

# Less than this on a leaf is not worth a request before the attempt ends.
_RELEASE_EARLY_BYTES = 2**20
_SPENT_SECONDS = 0.25


class TreeShape(TreeSize, frozen=True):
    # Past this many, a shuffle goes in two steps and every broadcast is relayed.
    max_direct_leaves: Annotated[int, msgspec.Meta(ge=1)] = 64


class Attempt:
    def __init__(
        self,
        id_: str,
        crew: Crew,
        peers: Peers,
        background: Background,
        residents: Borrowing,
        shape: TreeShape,
        pace: Pace,
        *,
        heavy: bool,
    ) -> None:
        self.id = id_
        self.leaves = crew.leaves
        self.residents = residents
        self.is_uneven = pace.is_uneven
        self.addresses = {member.address for member in (*crew.leaves, *crew.mixers)}
        self.culprits: set[str] = set()  # The members that its stages failed to reach.
        self._mixers = [mixer.address for mixer in crew.mixers]
        self._peers = peers
        self._background = background
        self._shape = shape
        self._pace = pace
        self._heavy = heavy
        self._breaker = Breaker()
        self._used = set(self._mixers)
        self._lost: dict[str, str] = {}
        self._holders: set[str] = set()  # The leaves that may have rows of it.
        self._held: dict[int, Counter[str]] = {}  # The bytes of each stage's output, by leaf.

    async def run(self, stage: Stage, work: Work) -> StageReport:
        """Several stages may run at once, and a QueryError leaves the attempt usable."""
        if not (work.tasks or work.rule):
            return StageReport()
        named = work.tasks if work.rule is None else None
        leaves = {task.leaf for task in named} if named else {m.address for m in self.leaves}
        self._used.update(leaves)
        self._check_losses()
        holders = leaves if isinstance(stage.output, Hold) or work.broadcasts else set()
        try:
            async with self._breaker.guard():
                report = await self._send(stage, work, leaves)
        except BaseException as error:
            self._holders |= holders
            if isinstance(error, KeyakiError) and error.culprit:
                self.culprits.add(error.culprit)
            raise
        self._note(stage, work, report, holders)
        return report

    async def spent_ms(self) -> float:
        """By the slots of the leaves that answer at once. In a large tree, a sample is asked."""
        silent = self.culprits | self._lost.keys()
        leaves = sorted(self._used - {*self._mixers} - silent)
        asked = leaves[: self._shape.max_direct_leaves]
        calls = (
            self._peers.call(leaf, SPENT_MS, self.id, timeout=_SPENT_SECONDS) for leaf in asked
        )
        answers = await asyncio.gather(*calls, return_exceptions=True)
        total = sum(answer for answer in answers if isinstance(answer, float))
        return total * len(leaves) / max(len(asked), 1)

    def release(self, stages: list[int]) -> None:
        """Frees the rows of stages that nothing will read again."""
        held = sum((self._held.pop(stage, Counter()) for stage in stages), Counter[str]())
        large = [leaf for leaf, size in held.items() if size >= _RELEASE_EARLY_BYTES]
        self._release(Release(self.id, stages), large)

    def end(self) -> None:
        self._release(Release(self.id), self._holders)

    def lose(self, address: str, cause: str) -> None:
        if address in self.addresses:
            self._lost[address] = cause
            self._check_losses()

    async def _send(self, stage: Stage, work: Work, leaves: Collection[str]) -> StageReport:
        has_final = isinstance(stage.output, Gather) and stage.output.final_sql is not None
        if len(work.tasks) == 1 and work.rule is None and not has_final:
            assignment = Assignment(stage, work.completed(work.tasks[0]), self._heavy)
            done = await self._peers.call(assignment.task.leaf, RUN_TASK, assignment)
            return StageReport.of(stage, [done])
        top = self._whole_tree if len(leaves) == len(self.leaves) else self._tree_over(leaves)
        is_wide, output = len(leaves) > self._shape.max_direct_leaves, stage.output
        is_shuffle = isinstance(output, Hold) and output.partitions > 1 and not output.resident
        dispatch = Dispatch(
            stage,
            work,
            top,
            top.slot_count,
            self._heavy,
            is_top=True,
            relays=() if is_wide or _has_few_senders(work, len(leaves)) else None,
            regroup_level=regroup_level(top, len(leaves)) if is_wide and is_shuffle else 0,
        )
        report = await self._peers.call(top.address, RUN_STAGE, dispatch)
        report.mixer_levels = top.mixer_levels
        return report

    def _note(self, stage: Stage, work: Work, report: StageReport, holders: set[str]) -> None:
        self._pace.note(report, len(self.leaves))
        held = self._held[stage.id] = Counter()
        for output in report.held.outputs:
            held[output.leaf] += sum(output.bytes)
        if not report.repeated_tasks:  # Otherwise a run that lost may have left something.
            holders &= {leaf.leaf for leaf in report.leaves} | held.keys()
        self._holders |= holders
        sources = {piece.stage for pieces in work.broadcasts.values() for piece in pieces}
        size = sum(self._held[source].total() for source in sources & self._held.keys())
        if size >= _RELEASE_EARLY_BYTES:
            self._release(Release(self.id, broadcasts=[stage.id]), holders)

    @cached_property
    def _whole_tree(self) -> Branch:
        return shape_tree(self.leaves, self._mixers, self._shape.fan_in)

    def _tree_over(self, leaves: Iterable[str]) -> Branch:
        wanted = set(leaves)
        members = [leaf for leaf in self.leaves if leaf.address in wanted]
        return shape_tree(members, self._mixers, self._shape.fan_in)

    def _check_losses(self) -> None:
        for address in self._lost.keys() & self._used:
            self._breaker.trip(Unavailable(self._lost[address], culprit=address))

    def _release(self, release: Release, leaves: Collection[str]) -> None:
        """A leaf that misses it learns from a later heartbeat that the attempt has ended."""
        if len(leaves) > self._shape.fan_in:
            message = BranchRelease(release, self._tree_over(leaves))
            self._background.start(
                self._peers.tell(message.branch.address, RELEASE_BRANCH, message)
            )
        else:
            for leaf in leaves:
                self._background.start(self._peers.tell(leaf, RELEASE, release))


def _has_few_senders(work: Work, leaves: int) -> bool:
    """Of some broadcast. If most leaves hold a part, they share the sending as it is."""
    senders = (len({piece.leaf for piece in pieces}) for pieces in work.broadcasts.values())
    return leaves > RELAY_FAN_OUT + 1 and any(2 * count < leaves for count in senders)
