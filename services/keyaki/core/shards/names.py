"""A shard's file name: `<milliseconds>-<run>-<number>.parquet`.

Names sort by age, which is all that vacuum needs to know. The shards that one writer made are a
run, and compaction counts them as one.
"""

import itertools
import uuid
from collections.abc import Iterator

from keyaki.core.store import now_ms


def fresh_shard_keys(prefix: str) -> Iterator[str]:
    run = uuid.uuid4().hex
    return (f"{prefix}{now_ms():013}-{run}-{number}.parquet" for number in itertools.count())


def written_ms(key: str) -> int | None:
    """None for a key that is not a shard's."""
    stamp = key.rpartition("/")[2].partition("-")[0]
    return int(stamp) if stamp.isdecimal() and key.endswith(".parquet") else None


def run_of(key: str) -> str:
    return key.rsplit("-", 2)[1]
