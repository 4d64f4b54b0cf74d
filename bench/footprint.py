"""A leaf's memory as Linux sees it from outside, and as a container's limit would count it."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.05


def used_memory(leaf: psutil.Process) -> int:
    """What the leaf and its slots have to themselves, and the shared memory that holds rows."""
    total = 0
    for process in (leaf, *leaf.children()):
        with suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    for descriptor in Path(f"/proc/{leaf.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if descriptor.readlink().name.startswith("memfd:"):
                total += 512 * descriptor.stat().st_blocks
    return total


@contextmanager
def peak_memory(leaves: Iterable[psutil.Process]) -> Iterator[dict[psutil.Process, int]]:
    """Each leaf's highest `used_memory` during the block."""
    peaks = dict.fromkeys(leaves, 0)
    done = threading.Event()

    def sample() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            for leaf, peak in peaks.items():
                peaks[leaf] = max(peak, used_memory(leaf))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peaks
    finally:
        done.set()
        sampler.join()
