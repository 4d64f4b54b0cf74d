"""What a column may hold: the rules that loads, streaming and DML meet on the way to a shard."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keyaki.base.errors import KeyakiError
from keyaki.catalog.tables import Field, Mode
from keyaki.types import NESTED, NUMERIC, Kind
from keyaki.types.arrow import arrow_type
from keyaki.types.scalars.bignumeric import from_decimals, narrow, rounded, rounded_within
from keyaki.types.scalars.numeric import INT64_DIGITS

# Told of each value that breaks a rule: its index, the field's dotted path, and why.
Reject = Callable[[int, str, str], None]

_WHOLE_DIGITS = (1, 4, 7)  # Few steps, so that a table's shards seldom differ in type.


def refuse(_: int, path: str, reason: str) -> None:
    raise KeyakiError(f"Cannot write field {path}: {reason}")


def reject_where(mask: pa.Array, reject: Reject, path: str, reason: str) -> None:
    for index in pc.indices_nonzero(mask).to_numpy():
        reject(int(index), path, reason)


def by_parent(offsets: np.ndarray, reject: Reject) -> Reject:
    """Turns the index of an element into that of its array."""
    return lambda index, path, reason: reject(
        int(np.searchsorted(offsets, index, side="right")) - 1, path, reason
    )


def list_offsets(lists: pa.Array) -> np.ndarray:
    """Offsets into `lists.flatten()`, in which a NULL array is empty."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)


def list_of(offsets: np.ndarray, elements: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(offsets, elements, pa.list_(pa.field("element", elements.type)))


def struct_of(members: dict[str, pa.Array], absent: pa.Array | None) -> pa.Array:
    mask = absent if absent is not None and absent.true_count else None
    return pa.StructArray.from_arrays(list(members.values()), list(members), mask=mask)


class Conformer:
    """Gives columns their stored Arrow types, and rejects the values that a field forbids.

    A Parquet file may have NULLs in its arrays, and they are kept. SQL may not write them.
    """

    def __init__(self, *, null_elements: bool = False) -> None:
        self._null_elements = null_elements

    def column(self, values: pa.Array, field: Field, reject: Reject) -> pa.Array:
        """Struct members go by position. A top-level NUMERIC that is narrow stays so."""
        if field.mode is not Mode.REPEATED and field.precision is None and _is_narrow(values.type):
            self._require(values, field, field.name, reject, None)
            return values.cast(pa.decimal128(values.type.precision, values.type.scale))
        return self._field(values, field, field.name, reject, None)

    def _field(
        self, values: pa.Array, field: Field, path: str, reject: Reject, parents: pa.Array | None
    ) -> pa.Array:
        if _is_conformed(values, field):
            return values
        if pa.types.is_null(values.type):
            values = pa.nulls(len(values), arrow_type(field.type))
        if field.mode is not Mode.REPEATED:
            self._require(values, field, path, reject, parents)
            return self._value(values, field, path, reject)
        offsets, elements = list_offsets(values), values.flatten()
        reject = by_parent(offsets, reject)
        if elements.null_count and not self._null_elements:
            reject_where(elements.is_null(), reject, path, "Array cannot have a null element")
        return list_of(offsets, self._value(elements, field, path, reject))

    def _value(self, values: pa.Array, field: Field, path: str, reject: Reject) -> pa.Array:
        stored = field.type.element if field.mode is Mode.REPEATED else field.type
        if field.fields and pa.types.is_struct(values.type):
            parts = zip(stored.keys, field.fields, values.flatten(), strict=True)
            members = {
                key: self._field(child, member, f"{path}.{member.name}", reject, values)
                for key, member, child in parts
            }
            return struct_of(members, values.is_null())
        if field.kind is Kind.NUMERIC:
            return _fit_numeric(values, field, path, reject)
        values = values.cast(arrow_type(stored))
        if field.kind in NESTED:
            return values
        if field.precision is not None:
            return _fit_bignumeric(values, field.precision, field.scale or 0, path, reject)
        forms = field.kind.forms
        if forms.length and field.max_length is not None:
            reason = f"The value is too long for {field.kind}({field.max_length})"
            reject_where(pc.greater(forms.length(values), field.max_length), reject, path, reason)
        if forms.valid_range:
            first, last, span = forms.valid_range
            if outside := _outside(values, first, last):
                reject_where(outside, reject, path, f"The {field.kind} is outside {span}")
        return values

    @staticmethod
    def _require(
        values: pa.Array, field: Field, path: str, reject: Reject, parents: pa.Array | None
    ) -> None:
        if field.mode is Mode.REQUIRED and values.null_count:
            missing = values.is_null()
            if parents is not None:
                missing = pc.and_(missing, parents.is_valid())
            reject_where(missing, reject, path, f"Required field {path} cannot be null")


def _is_conformed(values: pa.Array, field: Field) -> bool:
    """Whether the type and the counts of NULLs show that, with no look at any value."""
    return (
        _takes_any_value(field)
        and values.type.equals(arrow_type(field.type), check_metadata=True)
        and (field.mode is Mode.NULLABLE or not values.null_count)
        and (field.mode is not Mode.REPEATED or not values.values.null_count)
    )


def _takes_any_value(field: Field) -> bool:
    if field.kind in NESTED:
        return all(m.mode is Mode.NULLABLE and _takes_any_value(m) for m in field.fields)
    is_limited = field.kind is Kind.NUMERIC or field.max_length or field.precision
    return not is_limited and not field.kind.forms.valid_range


def narrow_numeric(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """The same numbers in a decimal that is just wide enough, which DuckDB computes far faster."""
    extremes = [bound.as_py() or Decimal(0) for bound in pc.min_max(values).values()]
    needed = max(bound.adjusted() + 1 if bound else 0 for bound in extremes)
    digits = _in_steps(needed)
    if _is_narrow(given := values.type):
        precision = min(given.precision, digits + given.scale)
        return values.cast(pa.decimal128(precision, given.scale), safe=False)
    for scale in (0, 2, 4, 6):
        with suppress(pa.ArrowInvalid):
            return values.cast(pa.decimal128(digits + scale, scale))
    return values.cast(pa.decimal128(digits + NUMERIC.scale, NUMERIC.scale))


def bignumeric_twin(values: pa.ChunkedArray) -> pa.Array | None:
    """The same numbers in a decimal that DuckDB has, unless they need more digits than that."""
    try:
        decimals = narrow(values.combine_chunks())
    except pa.ArrowInvalid:
        return None
    precision, scale = decimals.type.precision, decimals.type.scale
    if precision > NUMERIC.precision:
        return None
    return decimals.cast(pa.decimal128(_in_steps(precision - scale) + scale, scale))


def _in_steps(whole_digits: int) -> int:
    return next((step for step in _WHOLE_DIGITS if step >= whole_digits), whole_digits)


def _is_narrow(type_: pa.DataType) -> bool:
    return bool(
        pa.types.is_decimal(type_)
        and type_.precision <= INT64_DIGITS
        and 0 <= type_.scale <= NUMERIC.scale
    )


def _fit_numeric(values: pa.Array, field: Field, path: str, reject: Reject) -> pa.Array:
    stored = arrow_type(NUMERIC)
    if field.precision is None:
        try:
            return values.cast(stored)
        except pa.ArrowInvalid:
            precision, scale, name = NUMERIC.precision, NUMERIC.scale, "NUMERIC"
    else:
        precision, scale = field.precision, field.scale or 0
        name = f"NUMERIC({precision}, {scale})"
    near = rounded(values.cast(pa.decimal256(76, max(values.type.scale, 0))), scale)
    limit = pa.scalar(Decimal(f"1e{precision - scale}"), near.type)
    too_large = pc.greater_equal(pc.abs(near), limit)
    reject_where(too_large, reject, path, f"The value is out of range for {name}")
    return pc.if_else(too_large, None, near).cast(stored)


def _fit_bignumeric(
    values: pa.Array, precision: int, scale: int, path: str, reject: Reject
) -> pa.Array:
    fitted = from_decimals(rounded_within(values, precision, scale))
    reason = f"The value is out of range for BIGNUMERIC({precision}, {scale})"
    reject_where(pc.and_(fitted.is_null(), values.is_valid()), reject, path, reason)
    return fitted


def _outside(values: pa.Array, first: int, last: int) -> pa.Array | None:
    numbers = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    low, high = (bound.as_py() for bound in pc.min_max(numbers).values())
    if low is None or first <= low <= high <= last:
        return None
    return pc.or_(pc.less(numbers, first), pc.greater(numbers, last))
