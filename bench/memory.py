"""TPC-H at scale 10, and a join in which half the rows share one key, on leaves of 1 GB."""

import time

from bench.footprint import peak_memory
from bench.workbench import Workbench, check
from tests.support import tpch

_LIMIT_MB = 1024
_HOT_KEY = """
    SELECT o_orderpriority, COUNT(*), SUM(l_quantity), MAX(o_comment)
    FROM lineitem JOIN orders ON o_orderkey = IF(MOD(l_partkey, 2) = 0, 1, l_orderkey)
    GROUP BY 1 ORDER BY 1
"""


def run(bench: Workbench) -> None:
    ask = bench.tpch_asker(10)
    expected = tpch.duckdb_over(bench.tpch_files(10)).sql(_HOT_KEY).fetchall()
    with (
        bench.cluster(data=bench.tpch_warehouse(10), leaf_memory=f"{_LIMIT_MB}MB") as cluster,
        peak_memory(cluster.services("leaf")) as peaks,
    ):
        print("query  seconds  attempts  stages")
        first = time.perf_counter()
        for name in bench.tpch_queries():
            start = time.perf_counter()
            _report(name, ask(cluster, name), start)
        print(f"total {time.perf_counter() - first:8.1f}")
        start = time.perf_counter()
        answer = cluster.query(_HOT_KEY, dataset="tpch")
        check(tpch.same_rows(answer["rows"], expected), "the join with a hot key")
        _report("hot", answer["stats"], start)
    bench.at_most("A 1 GB leaf's peak, with its slots", max(peaks.values()) >> 20, _LIMIT_MB, " MB")


def _report(name: str, stats: dict, start: float) -> None:
    elapsed = time.perf_counter() - start
    print(f"{name:5} {elapsed:8.1f} {stats['attempts']:9} {len(stats['stages']):7}", flush=True)
