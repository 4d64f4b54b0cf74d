"""What benchmarks share: data, clusters, timing and the report."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.support import tpch
from tests.support.cluster import Cluster


@dataclass
class Workbench:
    folder: Path
    suites: Path | None
    stream_seconds: int
    spark: bool
    verdicts: list[str] = field(default_factory=list)

    def tpch_files(self, scale: float) -> Path:
        self.folder.mkdir(parents=True, exist_ok=True)
        return tpch.generate(self.folder / f"tpch-{scale:g}", scale)

    def tpch_queries(self) -> dict[str, str]:
        return tpch.queries(self.suites)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            yield Path(folder)

    @contextmanager
    def cluster(self, **options: Any) -> Iterator[Cluster]:
        """Two leaves of one slot over a new folder, unless the options say otherwise."""
        with self.scratch() as folder, Cluster(folder, **options) as cluster:
            yield cluster

    def at_most(self, what: str, measured: float, target: float, unit: str) -> None:
        self._judge(what, measured, f"at most {target:,g}{unit}", unit, measured <= target)

    def at_least(self, what: str, measured: float, target: float, unit: str) -> None:
        self._judge(what, measured, f"at least {target:,g}{unit}", unit, measured >= target)

    def _judge(self, what: str, measured: float, target: str, unit: str, is_met: bool) -> None:
        verdict = f"{'met   ' if is_met else 'MISSED'} {what}: {measured:,.2f}{unit} ({target})"
        self.verdicts.append(verdict)
        print(verdict, flush=True)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(work: Callable[[], object], runs: int = 3) -> float:
    return statistics.median(seconds(work) for _ in range(runs))


def check(is_right: bool, what: str) -> None:
    if not is_right:
        raise SystemExit(f"Wrong answer: {what}")
