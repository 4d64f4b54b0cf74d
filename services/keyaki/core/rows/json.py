"""Turns JSON objects into typed columns, for streaming inserts and for loads.

Work is done a column at a time: values of the expected JSON type go straight to Arrow, and the rest
are read as text. Only a column with a fault in it is looked at value by value.
"""

import math
import random
import re
import uuid
from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation
from itertools import chain, repeat
from types import NoneType
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyaki.core.arrow import arrow_type
from keyaki.core.errors import KeyakiError
from keyaki.core.rows.lines import Fault, Lines
from keyaki.core.rows.text import parse_texts
from keyaki.core.shards.values import Conformer, Reject, by_parent, list_of, struct_of
from keyaki.core.tables import INGESTION_TIME, ColumnDefault, Field, Mode
from keyaki.core.types import Kind, Type

_NATIVE: dict[Kind, set[type]] = {
    Kind.BOOL: {bool},
    Kind.INT64: {int},
    Kind.FLOAT64: {int, float},
    Kind.STRING: {str},
}
_EXACT_IN_A_FLOAT = 2**53
_EXACT_EPOCH_SECONDS = 2**32  # Below it, a float tells microseconds apart.
_NO_MEMBERS: dict[str, Any] = {}
_ENCODER = msgspec.json.Encoder(decimal_format="number")


def json_decoder(fields: Sequence[Field], type_: Any = Any) -> msgspec.json.Decoder[Any]:
    """Keeps every digit of a fraction if a column can, which is slower."""
    exact = any(field.type.contains(Kind.NUMERIC) for field in fields)
    return msgspec.json.Decoder(type_, float_hook=_exact_number if exact else None)


def _exact_number(digits: str) -> Decimal:
    try:
        return Decimal(digits)
    except InvalidOperation:
        raise msgspec.DecodeError("Number out of range") from None


class JsonLines(NamedTuple):
    rows: list[Any]
    lines: list[int]
    faults: list[Fault]  # Of lines that are not in `rows`.


def json_lines(
    lines: Lines, characters: int, decoder: msgspec.json.Decoder[Any]
) -> JsonLines | None:
    """The rows in about that many characters of newline-delimited JSON, or None at the end."""
    first = lines.count + 1
    if not (text := lines.read(characters)):
        return None
    block = JsonLines([], [], [])
    for number, line in enumerate(text.encode().splitlines(), first):
        try:
            if line.strip():
                block.rows.append(decoder.decode(line))
                block.lines.append(number)
        except (msgspec.DecodeError, RecursionError) as error:
            block.faults.append(Fault(number, f"{error}. {_advice(line)}"))
    return block


def _advice(line: bytes) -> str:
    if re.search(rb"[:,\[]\s*-?(NaN|Infinity)\s*[,\]}]", line):  # As Python's json writes them.
        return 'JSON has no NaN or Infinity: put them in quotes, as in "NaN"'
    return "Each line must be one whole JSON object"


def _default_values(default: ColumnDefault, count: int) -> list[Any]:
    if default.fresh == "uuid":
        return [str(uuid.uuid4()) for _ in range(count)]
    if default.fresh == "random":
        return [random.random() for _ in range(count)]
    return [default.value] * count


class JsonRows:
    """With `json_as_text`, a string given for a JSON column holds JSON text, as in insertAll.

    `max_values` bounds all that it makes, NULLs included: "{}" is short, and a table may be wide.
    """

    def __init__(
        self, *, ignore_unknown: bool, json_as_text: bool, max_values: float = math.inf
    ) -> None:
        self._ignore_unknown = ignore_unknown
        self._json_as_text = json_as_text
        self._values_left = max_values

    def table(
        self,
        rows: list[Any],
        fields: Sequence[Field],
        defaults: Mapping[str, ColumnDefault],
        reject: Reject,
    ) -> pa.Table:
        """Conformed columns. What they hold for a rejected row means nothing."""
        rejected: set[tuple[int, str]] = set()

        def reject_once(index: int, path: str, reason: str) -> None:
            if (index, path) not in rejected and (index, "") not in rejected:
                rejected.add((index, path))
                reject(index, path, reason)

        if set(map(type, rows)) != {dict}:
            for index in (i for i, row in enumerate(rows) if type(row) is not dict):
                reject_once(index, "", "Each row must be one JSON object")
            rows = [row if type(row) is dict else {} for row in rows]
        visible = [field for field in fields if field.name != INGESTION_TIME]
        objects = self._by_field_name(rows, visible, "", reject_once)
        columns = []
        for field in fields:
            values = [*map(dict.get, objects, repeat(field.name))]
            if field.name in defaults:
                absent = [i for i, row in enumerate(objects) if field.name not in row]
                for i, value in zip(
                    absent, _default_values(defaults[field.name], len(absent)), strict=True
                ):
                    values[i] = value
            column = self._column(values, field, field.name, reject_once)
            columns.append(Conformer().column(column, field, reject_once))
        return pa.table(columns, [field.physical for field in fields])

    def _column(self, values: list[Any], field: Field, path: str, reject: Reject) -> pa.Array:
        if field.mode is not Mode.REPEATED:
            return self._values(values, field, path, reject)
        lists = _of_type(
            values, list, [], path, reject, "This field is repeated, so it needs an array"
        )
        offsets = np.cumsum([0, *map(len, lists)], dtype=np.int32)
        elements = [*chain.from_iterable(lists)]
        return list_of(offsets, self._values(elements, field, path, by_parent(offsets, reject)))

    def _values(self, values: list[Any], field: Field, path: str, reject: Reject) -> pa.Array:
        self._values_left -= len(values)
        if self._values_left < 0:
            raise KeyakiError("The rows have too many values, counting NULLs. Send fewer at a time")
        if field.kind is Kind.STRUCT:
            return self._structs(values, field, path, reject)
        if field.kind is Kind.JSON:
            texts = [
                value
                if value is None or (self._json_as_text and type(value) is str)
                else _text(value)
                for value in values
            ]
            return parse_texts(pa.array(texts, pa.string()), Kind.JSON, path, reject)
        types = set(map(type, values)) - {NoneType}
        if types <= _NATIVE.get(field.kind, set()):
            try:
                return pa.array(values, arrow_type(Type(field.kind)))
            except (OverflowError, pa.ArrowInvalid):
                pass
        if field.kind is Kind.TIMESTAMP and types <= {int, float} and (times := _epoch(values)):
            return times
        if types <= {str} or (field.kind is not Kind.BYTES and types <= {int, str, Decimal}):
            values = [None if value is None else str(value) for value in values]
        else:
            values = [_as_text(value, i, field, path, reject) for i, value in enumerate(values)]
        return parse_texts(pa.array(values, pa.string()), field.kind, path, reject)

    def _structs(self, values: list[Any], field: Field, path: str, reject: Reject) -> pa.Array:
        objects = _of_type(values, dict, _NO_MEMBERS, path, reject, "This field needs an object")
        absent = pa.array([members is _NO_MEMBERS for members in objects], pa.bool_())
        objects = self._by_field_name(objects, field.fields, f"{path}.", reject)
        members = {
            member.name: self._column(
                [*map(dict.get, objects, repeat(member.name))],
                member,
                f"{path}.{member.name}",
                reject,
            )
            for member in field.fields
        }
        return struct_of(members, absent)

    def _by_field_name(
        self, objects: list[dict[str, Any]], fields: Sequence[Field], prefix: str, reject: Reject
    ) -> list[dict[str, Any]]:
        """The objects with their keys spelled as the fields are, and with no others."""
        names = {field.name for field in fields}
        if names.issuperset(chain.from_iterable(objects)):
            return objects
        spellings = {name.lower(): name for name in names}
        respelled = []
        for index, members in enumerate(objects):
            known: dict[str, Any] = {}
            for key, value in members.items():
                name = spellings.get(key.lower())
                if name in known:
                    reject(index, prefix + key, f"The field {name} is given twice")
                elif name is not None:
                    known[name] = value
                elif not self._ignore_unknown:
                    reject(index, prefix + key, f"no such field: {prefix}{key}")
            respelled.append(known)
        return respelled


def _of_type(
    values: list[Any], type_: type, empty: Any, path: str, reject: Reject, reason: str
) -> list[Any]:
    """The values, with `empty` in place of each NULL and of each that has another type."""
    types = set(map(type, values))
    if types == {type_}:
        return values
    if types - {type_, NoneType}:
        for index, value in enumerate(values):
            if value is not None and type(value) is not type_:
                reject(index, path, reason)
    return [value if type(value) is type_ else empty for value in values]


def _epoch(values: list[Any]) -> pa.Array | None:
    """Seconds since 1970 as timestamps, unless some are too large to be exact as floats."""
    if any(abs(value) >= _EXACT_EPOCH_SECONDS for value in values if value):
        return None
    micros = pc.round(pc.multiply(pa.array(values, pa.float64()), 1e6))
    return micros.cast(pa.int64()).cast(pa.timestamp("us", "UTC"))


def _as_text(value: Any, index: int, field: Field, path: str, reject: Reject) -> str | None:
    if value is None or type(value) is str:
        return value
    if type(value) is list:
        reject(index, path, "An array was given for a field that is not repeated")
    elif type(value) is dict:
        reject(index, path, f"An object was given for a field of type {field.kind}")
    elif field.kind is Kind.BYTES:
        reject(index, path, "BYTES must be given as a base64 string")
    elif field.kind is Kind.INT64 and type(value) is float and abs(value) >= _EXACT_IN_A_FLOAT:
        reject(index, path, f"{value} is not exact. Write it without a fraction or an exponent")
    else:
        return _text(value)
    return None


def _text(value: Any) -> str:
    try:
        return _ENCODER.encode(value).decode()
    except RecursionError:
        return "a value that is nested too deeply"  # Which is then rejected as not being JSON.
