"""What clients were told of their writes, and so what any later query may see."""

import threading
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

BATCH_ROWS = 40
HANG_SECONDS = 120


class State(NamedTuple):
    """A batch of rows, as a query sums it up."""

    rows: int
    distinct_rows: int
    updates: int


ABSENT = State(0, 0, 0)
WRITTEN = State(BATCH_ROWS, BATCH_ROWS, 0)


def updated(state):
    return state._replace(updates=state.updates + BATCH_ROWS)


@dataclass
class _History:
    states: list  # Each state that a write has given it, or may have.
    settled: int = 0  # The last of them that was acknowledged.


class Ledger:
    """A write makes one batch pass from one state to the next. A batch has one write at a time."""

    def __init__(self):
        self._lock = threading.Lock()
        self._numbers = count()
        self._histories = {}

    def begin_insert(self):
        with self._lock:
            batch = next(self._numbers)
            self._histories[batch] = _History([ABSENT, WRITTEN])
            return batch

    def begin_change(self, rng, change):
        """Picks a batch that is known to be there, most likely a recent one. None if none is."""
        with self._lock:
            known = [
                batch
                for batch, history in self._histories.items()
                if history.settled == len(history.states) - 1 and history.states[-1] != ABSENT
            ]
            if not known:
                return None
            batch = rng.choice(known[-5:] if rng.random() < 0.7 else known)
            states = self._histories[batch].states
            states.append(change(states[-1]))
            return batch

    def acknowledge(self, batch):
        with self._lock:
            self._histories[batch].settled += 1

    def refuse(self, batch):
        """The client was told that the write changed nothing."""
        with self._lock:
            self._histories[batch].states.pop()

    def mark(self):
        """To be taken before a query is sent."""
        with self._lock:
            return {batch: history.settled for batch, history in self._histories.items()}

    def contradictions(self, mark, seen):
        """`seen` has the state of each batch, from a query sent after `mark` was taken."""
        with self._lock:
            allowed = {b: h.states[mark.get(b, 0) :] for b, h in self._histories.items()}
        return [
            f"batch {batch} is {seen.get(batch, ABSENT)}, and should be one of {allowed.get(batch)}"
            for batch in allowed.keys() | seen.keys()
            if seen.get(batch, ABSENT) not in allowed.get(batch, [])
        ]
