"""From a piece of a file to shards."""

from keyaki.core.loads import LoadPiece, SourceFormat
from keyaki.core.shards.writer import ShardWriter
from keyaki.core.store import ObjectStore
from keyaki.core.tables import Shard, WriteTarget
from keyaki.slot.loading.parquet import read_parquet
from keyaki.slot.loading.text import TextPiece


def load_piece(store: ObjectStore, piece: LoadPiece, target: WriteTarget) -> list[Shard]:
    writer = ShardWriter(store, target, piece.shard_rows)
    if piece.options.format is SourceFormat.PARQUET:
        batches = read_parquet(store, piece, target.fields)
    else:
        batches = TextPiece(store, piece, target.fields).read()
    for rows in batches:
        writer.write_conformed(rows)
    return writer.finish()
