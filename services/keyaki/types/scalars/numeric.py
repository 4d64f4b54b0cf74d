"""NUMERIC, in a decimal that may be narrower than GoogleSQL's (see `Type`)."""

import math
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

import pyarrow as pa

from keyaki.types.arrow import pc
from keyaki.types.forms import Forms, OwnStorage
from keyaki.types.text import cast_if_plain, changed_where, checked, containing

WHOLE_DIGITS = 29
MAX_SCALE = 9
INT64_DIGITS = 18  # Of the widest decimal that is a 64-bit integer.
# Each digit can match in only one way. Otherwise Python takes hours to refuse a long text.
MANTISSA = r"(?:\d+(?:\.\d*)?|\.\d+)"
DECIMAL = rf"\s*[+-]?{MANTISSA}(?:[eE][+-]?\d+)?\s*"
LOADED_DECIMAL = rf"[+-]?{MANTISSA}(?:[eE][+-]?\d{{1,4}})?"

_WIDEST = pa.decimal128(38, MAX_SCALE)
_CONTEXT = Context(prec=38, rounding=ROUND_HALF_UP)


def loaded_decimal(text: str) -> Decimal:
    return Decimal(checked(LOADED_DECIMAL, text))


def all_digits(decimals: pa.Array) -> pa.Array:
    """As text, with every place of the scale."""
    texts = decimals.cast(pa.string())
    if 0 <= decimals.type.scale <= 6:  # Past that, Arrow gives a value near zero an exponent.
        return texts
    return changed_where(texts, containing(texts, "E"), _without_exponents)


def _without_exponents(texts: pa.Array) -> pa.Array:
    distinct = texts.dictionary_encode()  # Most are zero.
    spelled = [f"{Decimal(text):f}" for text in distinct.dictionary.to_pylist()]
    return pa.array(spelled, pa.string()).take(distinct.indices)


def decimal_text(decimals: pa.Array, _timestamps: object = None) -> pa.Array:
    texts = all_digits(decimals)
    return pc.ascii_rtrim(pc.ascii_rtrim(texts, "0"), ".") if decimals.type.scale else texts


def _bounds(groups: Sequence[Any]) -> tuple[float, float]:
    low, high = min(group.min for group in groups), max(group.max for group in groups)
    return math.nextafter(float(low), -math.inf), math.nextafter(float(high), math.inf)


def _from_parquet(values: pa.Array) -> pa.Array:
    fits = pa.types.is_decimal(values.type) and values.type.scale <= MAX_SCALE
    return values if fits else values.cast(_WIDEST)


def forms(precision: int, scale: int) -> Forms:
    name = f"DECIMAL({precision},{scale})"
    return Forms(
        api_names=("NUMERIC", "DECIMAL"),
        sql_synonyms=("DECIMAL",),
        duckdb=name,
        storage=OwnStorage(pa.decimal128(precision, scale), name.lower(), 16, _bounds),
        delta_bound=None,
        is_groupable=True,
        is_orderable=True,
        is_clusterable=True,
        is_foldable=True,
        length=None,
        valid_range=None,
        parse_literal=lambda text: Decimal(checked(DECIMAL, text).strip()),
        literal_sql=lambda value: f"CAST('{Decimal(value):f}' AS {name})",
        to_bound=float,
        parse_loaded=lambda text: loaded_decimal(text).quantize(Decimal("1e-9"), context=_CONTEXT),
        cast_loaded=lambda texts: cast_if_plain(texts, r"-?\d{1,29}(\.\d{1,9})?", _WIDEST),
        expected="a number such as 1234.5, with at most 29 digits before the point",
        json_natives=(),
        parquet_types=(pa.types.is_decimal, pa.types.is_integer),
        from_parquet=_from_parquet,
        to_text=decimal_text,
        json_form="word",
    )
