"""One shard's Parquet file, built in memory a row group at a time."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from keyaki.core.shards.stats import Leaf, LeafStats, leaves
from keyaki.core.store import ObjectStore
from keyaki.core.tables import Shard

ROW_GROUP_ROWS = 122_880  # DuckDB's own size: 60 of its vectors.


class ShardFile:
    def __init__(self, first: pa.Table) -> None:
        self.schema = first.schema
        self.rows = 0
        found = leaves(first)
        self._stats = [LeafStats(leaf) for leaf in found]
        self._sink = pa.BufferOutputStream()
        self._writer = pq.ParquetWriter(
            self._sink,
            self.schema,
            compression="zstd",
            store_decimal_as_integer=True,
            store_schema=False,
            max_rows_per_page=ROW_GROUP_ROWS,
            min_compression_savings=0.2,  # A page that barely shrinks scans faster as it is.
            **_encodings(found, self._stats),
        )
        self._write(first, found)

    @property
    def size(self) -> int:
        return int(self._sink.tell())

    def write(self, rows: pa.Table) -> None:
        self._write(rows, leaves(rows))

    def save(self, store: ObjectStore, key: str, partition: str | None) -> Shard:
        self._writer.close()
        metadata = self._writer.writer.metadata
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        columns = {
            stats.path: stats.finish([group.column(i) for group in groups])
            for i, stats in enumerate(self._stats)
        }
        data = self._sink.getvalue()
        store.put(key, memoryview(data))
        return Shard(key, self.rows, data.size, columns, partition)

    def _write(self, rows: pa.Table, found: list[Leaf]) -> None:
        self._writer.write_table(rows, row_group_size=ROW_GROUP_ROWS)
        self.rows += rows.num_rows
        for stats, leaf in zip(self._stats, found, strict=True):
            stats.add(leaf.values)


def _encodings(found: list[Leaf], stats: list[LeafStats]) -> dict[str, Any]:
    """Dictionaries where values repeat. Elsewhere deltas, which DuckDB reads 1.5 to 2 times as
    fast as plain values because there is little left for zstd to do."""
    dictionaries, others = [], {}
    for leaf, leaf_stats in zip(found, stats, strict=True):
        type_ = leaf.values.type
        if leaf_stats.repeats:
            dictionaries.append(leaf.parquet_path)
        elif type_ in (pa.string(), pa.binary()):
            others[leaf.parquet_path] = "DELTA_LENGTH_BYTE_ARRAY"
        elif _is_stored_as_integer(type_):
            others[leaf.parquet_path] = "DELTA_BINARY_PACKED"
    return {"use_dictionary": dictionaries, "column_encoding": others}


def _is_stored_as_integer(type_: pa.DataType) -> bool:
    if pa.types.is_decimal(type_):
        return bool(type_.precision <= 18)
    return bool(pa.types.is_integer(type_) or pa.types.is_temporal(type_))
