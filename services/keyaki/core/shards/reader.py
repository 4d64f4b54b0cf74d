"""Reads a whole shard with pyarrow, where no query is involved. Slots scan with DuckDB instead."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from keyaki.core.arrow import arrow_type
from keyaki.core.store import ObjectStore
from keyaki.core.tables import Field, Shard

_BATCH_ROWS = 16_384


def read_shard(store: ObjectStore, shard: Shard, fields: Sequence[Field]) -> Iterator[pa.Table]:
    return decode_shard(store.get(shard.key), fields)


def decode_shard(data: bytes, fields: Sequence[Field]) -> Iterator[pa.Table]:
    """The columns `fields`, in their stored types. What the shard lacks is NULL."""
    file = pq.ParquetFile(pa.BufferReader(data))
    present = {field.physical for field in fields} & set(file.schema_arrow.names)
    for batch in file.iter_batches(_BATCH_ROWS, columns=sorted(present), use_threads=False):
        columns = [
            batch[field.physical].cast(arrow_type(field.type))
            if field.physical in present
            else pa.nulls(batch.num_rows, arrow_type(field.type))
            for field in fields
        ]
        yield pa.table(columns, [field.name for field in fields])
