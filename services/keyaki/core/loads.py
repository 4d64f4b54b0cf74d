"""A load's input, cut into pieces that slots read on their own."""

import msgspec


class LoadPiece(msgspec.Struct, frozen=True):
    source: str
