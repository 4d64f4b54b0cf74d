"""One table's journal, and who is keeping compaction away from it."""

import time
from datetime import UTC, datetime

from keyaki.core.shards.partitions import first_live_partition
from keyaki.core.store import ObjectStore
from keyaki.core.tables import TABLES
from keyaki_storage.delta import DeltaCodec
from keyaki_storage.journal import Journal
from keyaki_storage.table_state import Operation, TableEntry, TableState


class TableLog(Journal[TableEntry, TableState]):
    def __init__(self, store: ObjectStore, table_id: str) -> None:
        self.id = table_id
        self.prefix = f"{TABLES}{table_id}/"
        self.used_at = time.monotonic()
        self._holds: dict[str, float] = {}
        codec = DeltaCodec(self.prefix, lambda: self.state.table)
        super().__init__(store, f"{self.prefix}_delta_log/", codec, TableState)

    def hold(self, holder: str, seconds: float) -> None:
        """Returns once no compaction by this gateway can commit for `seconds`."""
        with self.writing:
            now = time.monotonic()
            holds = {**self._holds, holder: now + seconds}
            self._holds = {name: until for name, until in holds.items() if until > now}

    @property
    def is_held(self) -> bool:
        return max(self._holds.values(), default=0) > time.monotonic()

    def expire_partitions(self) -> None:
        with self.lock:
            due = _expiry(self.state) is not None
        if due:
            self.append(_expiry)


def _expiry(state: TableState) -> TableEntry | None:
    first_live = first_live_partition(state.table.partitioning, datetime.now(UTC))
    # The ids of the NULL and the out-of-range partition sort after every date, and never expire.
    if not first_live or min(state.partitions, default=first_live) >= first_live:
        return None
    expired = (key for key, shard in state.shards.items() if str(shard.partition) < first_live)
    return TableEntry(operation=Operation.EXPIRE, remove=tuple(expired))
