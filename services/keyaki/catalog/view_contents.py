"""The record of which shards hold a materialized view's rows, and which rows they stand for."""

import zlib
from contextlib import suppress

import msgspec

from keyaki.base.store import FORMAT
from keyaki.catalog.tables import Shard

# A replaced shard stays so long. A query that still misses it runs again on the base tables.
RETIRED_LIFE_MS = 15 * 60_000


class Run(msgspec.Struct, frozen=True):
    """What one write made of some base rows. It has each group once."""

    # The `identity` of each base shard, with the span of its rows if not all of them count.
    covers: tuple[tuple[str, tuple[int, int] | None], ...]
    shards: tuple[Shard, ...]


class StoredPart(msgspec.Struct, frozen=True):
    growing: frozenset[str]  # The ids of the tables whose shards the runs cover.
    key: bytes  # For all else that decides the rows.
    runs: tuple[Run, ...]


class ViewContents(msgspec.Struct, frozen=True):
    build: str = ""  # Of Keyaki. No other uses the parts.
    parts: dict[int, StoredPart] = {}  # By their places in the definition.
    retired: dict[str, int] = {}  # When each shard that may still be there was replaced, by key.

    @property
    def shards(self) -> list[Shard]:
        return [s for part in self.parts.values() for run in part.runs for s in run.shards]

    def needed(self, now_ms: int) -> set[str]:
        """The keys of the shards that a query may be reading."""
        recent = (key for key, ms in self.retired.items() if ms > now_ms - RETIRED_LIFE_MS)
        return {*recent, *(shard.key for shard in self.shards)}

    def encoded(self) -> bytes:
        data = msgspec.msgpack.encode(self)
        return msgspec.msgpack.encode(_Envelope(FORMAT, zlib.crc32(data), data))

    @staticmethod
    def decoded(data: bytes | None) -> "ViewContents":
        """A record that is missing or damaged is as an empty one: the view is built again."""
        with suppress(msgspec.DecodeError, UnicodeError):
            found = msgspec.msgpack.decode(data or b"", type=_Envelope)
            if (found.format, found.checksum) == (FORMAT, zlib.crc32(found.contents)):
                return msgspec.msgpack.decode(found.contents, type=ViewContents)
        return ViewContents()


class _Envelope(msgspec.Struct):
    format: int
    checksum: int
    contents: bytes
