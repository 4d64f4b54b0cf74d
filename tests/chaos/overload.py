"""An overload run: far more clients than slots, some of which hang up on endless queries."""

import statistics
import time
from contextlib import suppress

import psutil
import requests

from tests.chaos.answers import DATASET
from tests.chaos.workload import Workload
from tests.support.cluster import Cluster, Endpoint, wait_until

_ENDLESS = (
    "SELECT MAX(a.amount * b.amount + a.id - b.buyer * c.kind) FROM sales a, sales b, sales c"
)
_ALLOWED_GROWTH = 1.15


def run_overload(folder, *, seed, clients, seconds, say=print):
    """Returns the workload, whose `violations` should be empty."""
    with Cluster(folder) as cluster:
        work = Workload(lambda: Endpoint(cluster.url, cluster.token, cluster.secret), seed, 200_000)
        rare = [(hang_up, 5), (work.audit, 1), (work.dml, 1), (work.load, 2)]
        mix = [(work.small_query, 0)] * 8 + [(work.shuffled_query, 0), (work.stream, 0.5)]
        memory = []
        with work.running((rare + mix * clients)[:clients]):
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                time.sleep(1)
                memory.append(_megabytes(cluster))
                if len(memory) % 30 == 0:
                    say(f"{memory[-1]} MB, {work.counts.total()} requests")

        # The first quarter is for caches and spare slots to fill.
        quarter = max(1, len(memory) // 4)
        early, late = map(statistics.median, (memory[quarter : 2 * quarter], memory[-quarter:]))
        say(f"Memory: {early:.0f} MB in the second quarter, {late:.0f} MB in the last")
        if late > early * _ALLOWED_GROWTH:
            work.violations.append(f"Memory grew from {early:.0f} MB to {late:.0f} MB")
        wait_until(lambda: _is_idle(cluster.tree()), 30, "slots and held rows to be freed")
        return work


def hang_up(endpoint, rng):
    with suppress(requests.ReadTimeout):
        body = {"sql": _ENDLESS, "dataset": DATASET}
        response = endpoint.request("POST", "/query", json=body, timeout=rng.uniform(0.5, 3))
        assert response.status_code == 429, response.text


def _is_idle(status):
    members = status.leaves + status.mixers
    return status.idle_seconds > 0 and not any(m.busy_slots or m.held_bytes for m in members)


def _megabytes(cluster):
    total = 0
    for process in psutil.Process(cluster.process.pid).children(recursive=True):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total >> 20
