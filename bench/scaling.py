"""More leaves on the same cores. Wall time can halve only once; each leaf's load should keep on."""

from collections import Counter
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.workbench import Workbench, check, median_seconds
from tests.support import tpch
from tests.support.cluster import Cluster

_SCALE = 10
_SCAN_HEAVY = ("q01", "q06", "q12", "q14")
_MIXED = ("q01", "q03", "q09", "q10", "q13", "q18")
_MB = 2**20


@dataclass
class _Load:
    leaf_cpu: float
    leaf_memory: float
    root_cpu: float
    moved: float


def run(bench: Workbench) -> None:
    files, queries = bench.tpch_files(_SCALE), bench.tpch_queries()
    peer = tpch.duckdb_over(files)
    expected = {
        name: peer.sql(tpch.in_dialect(queries[name], "duckdb")).fetchall()
        for name in {*_SCAN_HEAVY, *_MIXED}
    }

    def ask(cluster: Cluster, name: str) -> list[dict[str, int]]:
        answer = cluster.query(queries[name], dataset="tpch")
        check(tpch.same_rows(answer["rows"], expected[name]), name)
        return list(answer["stats"]["stages"])

    with bench.scratch() as data:
        scan_seconds = {}
        for leaves in (2, 1):
            with _cluster(bench, data, leaves) as cluster:
                if leaves == 2:
                    tpch.load(cluster, files)
                scan_seconds[leaves] = median_seconds(
                    lambda: [ask(cluster, q) for q in _SCAN_HEAVY]
                )
        bench.at_least("1 leaf to 2, scan-heavy", scan_seconds[1] / scan_seconds[2], 1.8, "x")

        print("leaves  busiest leaf: CPU s  memory MB  root CPU s  moved MB")
        loads = {}
        for leaves in (2, 4, 8, 16):
            with _cluster(bench, data, leaves) as cluster:
                (root,) = cluster.services("root")
                before = {process: _cpu(process) for process in (root, *cluster.services("leaf"))}
                idle = {leaf: _peak_memory(leaf) for leaf in cluster.services("leaf")}
                stages = [stage for name in _MIXED for stage in ask(cluster, name)]
                cpu = Counter({process: _cpu(process) - used for process, used in before.items()})
                loads[leaves] = load = _Load(
                    root_cpu=cpu.pop(root),
                    leaf_cpu=max(cpu.values()),
                    leaf_memory=max(_peak_memory(leaf) - used for leaf, used in idle.items()) / _MB,
                    moved=sum(stage["received_bytes"] for stage in stages) / _MB,
                )
            print(
                f"{leaves:6} {load.leaf_cpu:20.2f} {load.leaf_memory:10.0f}"
                f" {load.root_cpu:11.2f} {load.moved:9.0f}"
            )
    few, many = loads[2], loads[16]
    bench.at_least(
        "2 leaves to 16, fall in the busiest's CPU", few.leaf_cpu / many.leaf_cpu, 6, "x"
    )
    bench.at_least("2 leaves to 16, fall in its memory", few.leaf_memory / many.leaf_memory, 6, "x")


def _cluster(bench: Workbench, data: Path, leaves: int) -> AbstractContextManager[Cluster]:
    return bench.cluster(data=data, leaves=leaves, leaf_memory="4GB")


def _family(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def _cpu(process: psutil.Process) -> float:
    """Of a service and its slots, those that have ended included."""
    return sum(sum(member.cpu_times()[:4]) for member in _family(process))


def _peak_memory(process: psutil.Process) -> int:
    """The sum of the highest resident sizes that Linux has seen for a leaf and for its slots."""
    total = 0
    for member in _family(process):
        with suppress(FileNotFoundError):
            status = Path(f"/proc/{member.pid}/status").read_text()
            total += 1024 * int(status.partition("VmHWM:")[2].split()[0])
    return total
