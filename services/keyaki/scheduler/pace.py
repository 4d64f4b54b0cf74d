"""Whether some leaf is much slower than the others, so that work should be cut finer.

Finer work costs time, and its last tasks move even among equal leaves. If every move counted as a
sign of a slow leaf, a busy cluster would never go back to whole tasks.
"""

import statistics
import time

from keyaki.protocol.reports import StageReport

_UNEVEN_SECONDS = 60
_SLOW = 1.5  # Times what a task takes on the usual leaf.
_TELLING_MS = 100  # A leaf that has run for less may only have been lucky.


class Pace:
    def __init__(self) -> None:
        self._uneven_until = 0.0

    @property
    def is_uneven(self) -> bool:
        return time.monotonic() < self._uneven_until

    def note(self, report: StageReport, leaves: int) -> None:
        """A leaf that finished no task may be the slowest of all."""
        each = [leaf.run_ms / leaf.tasks for leaf in report.leaves]
        if len(each) < leaves or max(each) > _SLOW * statistics.median_low(each):
            if report.moved_tasks:
                self._uneven_until = time.monotonic() + _UNEVEN_SECONDS
        elif min(leaf.run_ms for leaf in report.leaves) >= _TELLING_MS:
            self._uneven_until = 0.0
