"""One shard's Parquet file, built in memory a row group at a time."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from keyaki.base.store import ObjectStore
from keyaki.catalog.tables import Shard, twin_name
from keyaki.shards.key_columns import MIN_ROWS
from keyaki.shards.key_extraction import KeyExtractor
from keyaki.shards.stats import ParquetColumn, StatsCollector, parquet_columns
from keyaki.types import NUMERIC
from keyaki.types.arrow import arrow_type
from keyaki.types.scalars.numeric import INT64_DIGITS

ROW_GROUP_ROWS = 122_880  # DuckDB's own size: 60 of its vectors.

_MAX_BLOOM_FILTERS = 4
_MIN_IDENTIFIERS = 256  # Distinct ones in a sample. Fewer would be in every row group.
_IDENTIFIER = r"^[\w@.+:=-]{0,64}$"

Twins = Mapping[str, pa.Array]  # By the names of their BIGNUMERIC columns.


class ShardFile:
    """Takes top-level NUMERICs in any decimal type, and stores them in the Delta schema's.

    Those that came narrow are also stored as they came, in twins after the other columns. The
    twins of BIGNUMERIC columns come beside the rows, and have statistics of their own.
    """

    def __init__(self, first: pa.Table, twins: Twins, *, with_keys: bool) -> None:
        self.schema = first.schema
        self.rows = 0
        self._keys = KeyExtractor(first, is_wanted=with_keys)
        filters = _bloom_filters(first) if with_keys and first.num_rows >= MIN_ROWS else None
        self._twin_types = {name: twin.type for name, twin in twins.items()}
        first = self._extended(first, twins)
        found = parquet_columns(first)
        self._stats = [StatsCollector(column) for column in found]
        self._twinned = [column.name for column in self.schema if _needs_twin(column.type)]
        stored = self._as_stored(first)
        columns = parquet_columns(stored)
        # The file's column that each of `_stats` describes.
        places = {column.path: i for i, column in enumerate(columns)}
        self._places = [
            places[twin_name(column.path)] if column.path in self._twinned else i
            for i, column in enumerate(found)
        ]
        repeating = {stats.path for stats in self._stats if stats.repeats}
        repeating |= {twin_name(name) for name in self._twinned if name in repeating}
        described = (columns[place] for place in self._places)
        self._sink = pa.BufferOutputStream()
        self._writer = pq.ParquetWriter(
            self._sink,
            stored.schema,
            compression="zstd",
            store_decimal_as_integer=True,
            store_schema=False,
            max_rows_per_page=ROW_GROUP_ROWS,
            min_compression_savings=0.2,  # A page that barely shrinks scans faster as it is.
            # No reader skips rows by the bounds of an array's elements.
            write_statistics=[c.parquet_path for c in described if not c.in_array],
            bloom_filter_options=filters or None,
            **_encodings(columns, repeating),
        )
        self._write(stored, found)

    @property
    def size(self) -> int:
        return int(self._sink.tell())

    def has_room_for(self, twins: Twins) -> bool:
        return all(
            name in twins and _holds(type_, twins[name].type)
            for name, type_ in self._twin_types.items()
        )

    def write(self, rows: pa.Table, twins: Twins) -> None:
        rows = self._extended(rows, twins)
        self._write(self._as_stored(rows), parquet_columns(rows))

    def save(self, store: ObjectStore, key: str, partition: str | None) -> Shard:
        self._writer.close()
        metadata = self._writer.writer.metadata
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        columns = {
            stats.path: stats.finish([g.column(place) for g in groups], stats.path in self._twinned)
            for place, stats in zip(self._places, self._stats, strict=True)
        }
        columns = self._keys.describe(columns)
        for name in map(twin_name, self._twin_types):
            columns[name] = replace(columns[name], bytes=0)  # Its column is what is billed.
        data = self._sink.getvalue()
        store.put(key, memoryview(data))
        return Shard(key, self.rows, data.size, columns, partition)

    def _extended(self, rows: pa.Table, twins: Twins) -> pa.Table:
        rows = self._keys.extend(rows)
        for name, type_ in self._twin_types.items():
            rows = rows.append_column(twin_name(name), twins[name].cast(type_))
        return rows

    def _as_stored(self, rows: pa.Table) -> pa.Table:
        # Every NUMERIC that gets here is within range, so the cast needs no check.
        as_they_are = set(map(twin_name, self._twin_types))
        columns = [
            values.cast(arrow_type(NUMERIC), safe=False)
            if pa.types.is_decimal(values.type) and name not in as_they_are
            else values
            for name, values in zip(rows.column_names, rows.columns, strict=True)
        ]
        twins = {twin_name(name): rows[name] for name in self._twinned}
        return pa.table([*columns, *twins.values()], [*rows.column_names, *twins])

    def _write(self, stored: pa.Table, found: list[ParquetColumn]) -> None:
        self._writer.write_table(stored, row_group_size=ROW_GROUP_ROWS)
        self.rows += stored.num_rows
        for stats, column in zip(self._stats, found, strict=True):
            stats.add(column.values)


def _holds(own: pa.DataType, other: pa.DataType) -> bool:
    """By their digits, since Arrow may not notice an overflow while it adds places."""
    more_places = own.scale - other.scale
    return bool(0 <= more_places <= own.precision - other.precision)


def _needs_twin(type_: pa.DataType) -> bool:
    """Whether reading the schema's type would cost a scan wider integers, or a division."""
    return bool(
        pa.types.is_decimal(type_)
        and (type_.precision <= INT64_DIGITS or type_.scale < NUMERIC.scale)
    )


def _bloom_filters(rows: pa.Table) -> dict[str, dict[str, float]]:
    """For STRING columns of identifiers in no order, where bounds cannot skip a row group."""
    filters = {}
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        if pa.types.is_string(values.type):
            sample = values[:MIN_ROWS].drop_null()
            distinct = pc.unique(sample)
            if (
                len(distinct) >= _MIN_IDENTIFIERS
                and pc.any(pc.less(sample[1:], sample[:-1])).as_py()
                and pc.all(pc.match_substring_regex(distinct, _IDENTIFIER)).as_py()
            ):
                filters[name] = {"ndv": len(values) * len(distinct) // len(sample), "fpp": 0.02}
    return dict(islice(filters.items(), _MAX_BLOOM_FILTERS))


def _encodings(columns: list[ParquetColumn], repeating: set[str]) -> dict[str, Any]:
    """Dictionaries where values repeat. Elsewhere deltas, which DuckDB reads 1.5 to 2 times as
    fast as plain values because there is little left for zstd to do."""
    dictionaries, others = [], {}
    for column in columns:
        type_ = column.values.type
        if column.path in repeating:
            dictionaries.append(column.parquet_path)
        elif type_ in (pa.string(), pa.binary()):
            others[column.parquet_path] = "DELTA_LENGTH_BYTE_ARRAY"
        elif _is_stored_as_integer(type_):
            others[column.parquet_path] = "DELTA_BINARY_PACKED"
    return {"use_dictionary": dictionaries, "column_encoding": others}


def _is_stored_as_integer(type_: pa.DataType) -> bool:
    if pa.types.is_decimal(type_):
        return bool(type_.precision <= INT64_DIGITS)
    return bool(pa.types.is_integer(type_) or pa.types.is_temporal(type_))
