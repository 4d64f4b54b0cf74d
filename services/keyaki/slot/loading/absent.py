"""Columns of the table that a file does not have."""

import pyarrow as pa

from keyaki.core.loads import LoadPiece
from keyaki.core.rows.json import JsonRows
from keyaki.core.shards.values import Reject
from keyaki.core.tables import Field


def absent_column(piece: LoadPiece, field: Field, rows: int, reject: Reject) -> pa.Array:
    """The column's default, or else NULLs."""
    if field.name not in piece.defaults:
        return pa.nulls(rows)
    reader = JsonRows(ignore_unknown=False, json_as_text=False)
    return reader.table([{}] * rows, [field], piece.defaults, reject)[0].combine_chunks()
