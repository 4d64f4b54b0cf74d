"""Conversions between a value's stored form and its form in a query (see `core.types`)."""

from collections.abc import Callable

from keyaki.core.types import Kind, Type, quote_name

_DIFFERENT = (Kind.TIME, Kind.INTERVAL)

_TO_STORED = {
    Kind.TIME: "epoch_us(DATE '1970-01-01' + {0})",
    Kind.INTERVAL: (
        "CASE WHEN {0} IS NOT NULL THEN struct_pack("
        "months := datepart('year', {0}) * 12 + datepart('month', {0}), "
        "days := datepart('day', {0}), "
        "micros := (datepart('hour', {0}) * 60 + datepart('minute', {0})) * 60000000"
        " + datepart('microsecond', {0})) END"
    ),
}

_FROM_STORED = {
    Kind.TIME: "CAST(make_timestamp({0}) AS TIME)",
    Kind.INTERVAL: (
        "(to_months(CAST(({0}).months AS INTEGER)) + to_days(CAST(({0}).days AS INTEGER))"
        " + to_microseconds(({0}).micros))"
    ),
}


def to_stored(column: str, type_: Type) -> str:
    return _convert(column, type_, _TO_STORED.__getitem__, 0)


def from_stored(column: str, type_: Type) -> str:
    return _convert(column, type_, _FROM_STORED.__getitem__, 0)


def _convert(value: str, type_: Type, form: Callable[[Kind], str], depth: int) -> str:
    if not type_.contains(*_DIFFERENT):
        return value
    if type_.kind is Kind.ARRAY:
        element = _convert(f"e{depth}", type_.element, form, depth + 1)
        return f"list_transform({value}, lambda e{depth}: {element})"
    if type_.kind is Kind.STRUCT:
        members = ", ".join(
            f"{key} := {_convert(f'({value}).{key}', member.type, form, depth)}"
            for key, member in zip(map(quote_name, type_.keys), type_.members, strict=True)
        )
        return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({members}) END"
    return form(type_.kind).format(value)
