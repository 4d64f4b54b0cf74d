"""Small queries: new ones, the same beside a large query, and cached ones."""

import asyncio
import itertools
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pyarrow as pa

from bench.workbench import Workbench, check, seconds
from tests.support import tpch
from tests.support.cluster import Cluster

_ROWS = 100_000
_ARMS = 4
_SAMPLES = 300
_CLIENTS = 8
_LARGE = "SELECT COUNT(DISTINCT l_comment), SUM(l_quantity) FROM tpch.lineitem"


def run(bench: Workbench) -> None:
    with bench.cluster() as cluster:
        halves = (range(start, _ROWS, 2) for start in (0, 1))
        shards = (pa.table({"n": list(h), "arm": [f"arm{n % _ARMS}" for n in h]}) for h in halves)
        cluster.load("app.clicks", *shards)
        tpch.load(cluster, bench.tpch_files(1))
        numbers = itertools.count()

        def new_query() -> None:
            low = next(numbers)  # A constant that differs each time, so no cache can help.
            rows = cluster.rows(_small_query(low))
            check(sum(count for _, count, _ in rows) == _ROWS - low, "the small GROUP BY")

        alone = [seconds(new_query) for _ in range(_SAMPLES)]
        bench.at_most("New small GROUP BY, median", 1000 * statistics.median(alone), 30, " ms")

        done = threading.Event()
        with ThreadPoolExecutor() as pool:
            large = pool.submit(_keep_busy, cluster, done)
            beside = [seconds(new_query) for _ in range(_SAMPLES)]
            done.set()
            large.result()
        slowest = 1000 * statistics.quantiles(beside, n=20)[-1]
        bench.at_most("The same beside a large query, 95th percentile", slowest, 250, " ms")

        cluster.query(_small_query(0), use_cache=True)
        median, _ = asyncio.run(_cached(cluster, clients=1))
        _, rate = asyncio.run(_cached(cluster, clients=_CLIENTS))
        bench.at_most("Cached query, median", 1000 * median, 5, " ms")
        bench.at_least(f"Cached queries from {_CLIENTS} clients", rate, 1000, "/s")


def _small_query(low: int) -> str:
    return (
        f"SELECT arm, COUNT(*), AVG(n) FROM app.clicks WHERE n >= {low} GROUP BY arm ORDER BY arm"
    )


def _keep_busy(cluster: Cluster, done: threading.Event) -> None:
    while not done.is_set():
        cluster.query(_LARGE)


async def _cached(cluster: Cluster, clients: int) -> tuple[float, float]:
    """The median time of a request, and requests a second."""
    times: list[float] = []

    async def client(session: aiohttp.ClientSession) -> None:
        for _ in range(1000):
            start = time.perf_counter()
            async with session.post("/query", json={"sql": _small_query(0)}) as response:
                answer = await response.json()
            times.append(time.perf_counter() - start)
            check(answer["stats"]["cache_hit"] and len(answer["rows"]) == _ARMS, "the cached query")

    headers = {"Authorization": f"Bearer {cluster.token}"}
    async with aiohttp.ClientSession(cluster.url, headers=headers) as session:
        start = time.perf_counter()
        await asyncio.gather(*(client(session) for _ in range(clients)))
        return statistics.median(times), len(times) / (time.perf_counter() - start)
