"""The schema that the first rows of newline-delimited JSON files have."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

import msgspec

from keyaki.core.catalog.checks import FORBIDDEN_IN_COLUMN, MAX_NESTING
from keyaki.core.loads import SourceFile, SourceOptions
from keyaki.core.rows.json import json_lines
from keyaki.core.rows.lines import Fault, Lines
from keyaki.core.store import ObjectStore
from keyaki.core.tables import Field, Mode
from keyaki.core.types import Kind
from keyaki.root.loading.text_kinds import TIME_KINDS, detect_kind


def sample_json(
    store: ObjectStore, file: SourceFile, options: SourceOptions, characters: int
) -> list[dict[str, Any]]:
    with closing(Lines(store, file, options, 0, file.size)) as lines:
        block = json_lines(lines, characters, msgspec.json.Decoder())
        if block is None:
            return []
        faults = block.faults + [
            Fault(line, "Each line must be one JSON object, and this is an array or a plain value")
            for row, line in zip(block.rows, block.lines, strict=True)
            if type(row) is not dict
        ]
        if len(faults) > options.max_bad_records:
            raise lines.error(*min(faults))
    return [row for row in block.rows if type(row) is dict]


def detect_fields(objects: Iterable[dict[str, Any]], depth: int = 1) -> tuple[Field, ...]:
    by_name: dict[str, tuple[str, list[Any]]] = {}
    for members in objects:
        for name, value in members.items():
            values = by_name.setdefault(name.lower(), (name, []))[1]
            if value is not None:
                values.append(value)
    return tuple(_field(name, values, depth) for name, values in by_name.values())


def _field(name: str, values: list[Any], depth: int) -> Field:
    """What no other type can hold whole is JSON."""
    mode = Mode.NULLABLE
    if set(map(type, values)) == {list}:
        mode, values = Mode.REPEATED, [element for value in values for element in value]
    types = set(map(type, values))
    if types == {dict} and depth <= MAX_NESTING:
        members = detect_fields(values, depth + 1)
        if members and all(m.name and not FORBIDDEN_IN_COLUMN.search(m.name) for m in members):
            return Field(name, Kind.STRUCT, mode, members)
    if not types <= {bool, int, float, str}:
        return Field(name, Kind.JSON)
    return Field(name, _scalar_kind(values, types), mode)


def _scalar_kind(values: list[Any], types: set[type]) -> Kind:
    if types == {str}:
        return detect_kind(values, TIME_KINDS) if all(values) else Kind.STRING
    if types == {bool}:
        return Kind.BOOL
    if types == {int}:
        return detect_kind(map(str, values), (Kind.INT64, Kind.NUMERIC))
    return Kind.FLOAT64 if float in types and types <= {int, float} else Kind.STRING
