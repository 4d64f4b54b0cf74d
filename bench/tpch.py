"""TPC-H against single-process DuckDB over the source files, and against Spark."""

import importlib.util
from functools import partial
from pathlib import Path

import duckdb

from bench.plot import plot_queries
from bench.spark import spark_seconds
from bench.workbench import Workbench, check, median_seconds, seconds
from tests.support import tpch
from tests.support.cluster import Cluster


def scale_1(bench: Workbench) -> None:
    files = bench.tpch_files(1)
    with bench.cluster() as cluster:
        loading = seconds(lambda: tpch.load(cluster, files))
        ours, theirs = _time_queries(bench, cluster, files)
    with bench.scratch() as folder:
        copying = seconds(lambda: _copy_with_duckdb(files, folder))
    print(f"Loading: Keyaki {loading:.1f} s, DuckDB {copying:.1f} s")
    bench.at_most("TPC-H 1, total over DuckDB", sum(ours.values()) / sum(theirs.values()), 3, "x")
    bench.at_most("Loading TPC-H 1, over DuckDB", loading / copying, 2, "x")


def scale_10(bench: Workbench) -> None:
    files = bench.tpch_files(10)
    with bench.cluster(data=bench.tpch_warehouse(10), leaf_memory="4GB") as cluster:
        ours, theirs = _time_queries(bench, cluster, files)
    total = sum(ours.values())
    worst = max(ours, key=lambda name: ours[name] / theirs[name])
    bench.at_most("TPC-H 10, total over DuckDB", total / sum(theirs.values()), 1.5, "x")
    bench.at_most(f"TPC-H 10, worst query ({worst})", ours[worst] / theirs[worst], 3, "x")
    plot_queries({"Keyaki": ours, "DuckDB": theirs}, bench.folder / "tpch.png")
    if bench.spark and importlib.util.find_spec("pyspark"):
        spark = spark_seconds(files, bench.tpch_queries())
        print(f"Spark: {spark:.0f} s")
        bench.at_least("TPC-H 10, Spark over Keyaki", spark / total, 7, "x")
    else:
        print("Spark was not run: it needs pyspark")


def _time_queries(
    bench: Workbench, cluster: Cluster, files: Path
) -> tuple[dict[str, float], dict[str, float]]:
    """For each query, one checked run to warm both engines, and then the median of three."""
    peer = tpch.duckdb_over(files)
    ours: dict[str, float] = {}
    theirs: dict[str, float] = {}
    print("query  Keyaki s  DuckDB s  ratio  stages  moved MB")
    for name, sql in bench.tpch_queries().items():
        ask = partial(cluster.query, sql, dataset="tpch")
        ask_peer = partial(_fetch, peer, tpch.in_dialect(sql, "duckdb"))
        answer = ask()
        check(tpch.same_rows(answer["rows"], ask_peer()), name)
        ours[name], theirs[name] = median_seconds(ask), median_seconds(ask_peer)
        stages = answer["stats"]["stages"]
        moved = sum(stage["received_bytes"] for stage in stages) / 2**20
        print(f"{_line(name, ours[name], theirs[name])} {len(stages):7} {moved:9.1f}", flush=True)
    print(_line("total", sum(ours.values()), sum(theirs.values())))
    return ours, theirs


def _line(name: str, ours: float, theirs: float) -> str:
    return f"{name:5} {ours:9.3f} {theirs:9.3f} {ours / theirs:6.2f}"


def _fetch(peer: duckdb.DuckDBPyConnection, sql: str) -> list[tuple[object, ...]]:
    return peer.sql(sql).fetchall()


def _copy_with_duckdb(files: Path, folder: Path) -> None:
    peer = tpch.duckdb_over(files)
    for table in tpch.TABLES:
        peer.table(table).write_parquet(str(folder / f"{table}.parquet"), compression="zstd")
