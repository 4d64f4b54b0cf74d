"""GoogleSQL's types, and every form that their values take. It uses only `base`.

A value has its DuckDB type inside a query (`Type.duckdb`). Everywhere else, in shards and in
results, it has its stored type (`Type.stored`), which uses only what Delta Lake has.

Each scalar type states its `Forms` in one file of `scalars`, and other packages ask for them: a
load calls `kind.forms.parse_loaded`, and a result `kind.forms.to_text`. ARRAY and STRUCT only hold
other types, so those callers walk through them. What functions and casts do is in `functions`.

To add a type, add its `Kind`, its file, and the case that mypy then asks for in `scalars.forms_of`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from functools import cache

import msgspec

from keyaki.base.caching import cache_within, memory_of
from keyaki.types.forms import Forms, StandIn


class Kind(StrEnum):
    BOOL = "BOOL"
    INT64 = "INT64"
    FLOAT64 = "FLOAT64"
    NUMERIC = "NUMERIC"
    BIGNUMERIC = "BIGNUMERIC"
    STRING = "STRING"
    BYTES = "BYTES"
    DATE = "DATE"
    TIME = "TIME"
    DATETIME = "DATETIME"
    TIMESTAMP = "TIMESTAMP"
    INTERVAL = "INTERVAL"
    JSON = "JSON"
    # A kind for each, since a range is one value with forms of its own, and not a container.
    DATE_RANGE = "RANGE<DATE>"
    DATETIME_RANGE = "RANGE<DATETIME>"
    TIMESTAMP_RANGE = "RANGE<TIMESTAMP>"
    ARRAY = "ARRAY"
    STRUCT = "STRUCT"

    @property
    def forms(self) -> Forms:
        return _forms(self)


NESTED = (Kind.ARRAY, Kind.STRUCT)
CALENDAR = (Kind.DATE, Kind.DATETIME, Kind.TIMESTAMP)
NUMBERS = (Kind.INT64, Kind.NUMERIC, Kind.BIGNUMERIC, Kind.FLOAT64)
SCALARS = tuple(kind for kind in Kind if kind not in NESTED)

# The most digits that a column may declare, before the point and after it.
DECIMAL_DIGITS = {Kind.NUMERIC: (29, 9), Kind.BIGNUMERIC: (38, 38)}


class StructMember(msgspec.Struct, frozen=True):
    """A field of a STRUCT type. An anonymous one has the empty name."""

    name: str
    type: "Type"


class Type(msgspec.Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """A GoogleSQL type.

    `precision` and `scale` bound a NUMERIC's values so that it can be computed in narrow decimals.
    Users never see them: compare `logical()` types to ask what GoogleSQL would say.
    """

    kind: Kind
    item: "Type | None" = None
    members: tuple[StructMember, ...] = ()
    precision: int = 38
    scale: int = 9

    @property
    def element(self) -> "Type":
        assert self.item is not None, f"{self} is not an array"
        return self.item

    @property
    def whole_digits(self) -> int:
        """Of a NUMERIC, before the point."""
        return self.precision - self.scale

    @property
    def keys(self) -> tuple[str, ...]:
        """The members' names in DuckDB and Arrow, which need them distinct and not empty."""
        return _keys(self)

    def places_of(self, name: str) -> tuple[int, ...]:
        """Of the members with this name, in any case."""
        return _places(self).get(name.lower(), ())

    @property
    def forms(self) -> Forms:
        return _forms(self.kind, self.precision, self.scale)

    @property
    def is_calendar(self) -> bool:
        return self.kind in CALENDAR

    @property
    def is_groupable(self) -> bool:
        if self.kind is Kind.ARRAY:
            return self.element.is_groupable
        if self.kind is Kind.STRUCT:
            return all(member.type.is_groupable for member in self.members)
        return self.kind.forms.is_groupable

    def __str__(self) -> str:
        if self.kind is Kind.ARRAY:
            return f"ARRAY<{self.element}>"
        if self.kind is Kind.STRUCT:
            return f"STRUCT<{', '.join(f'{m.name} {m.type}'.lstrip() for m in self.members)}>"
        return self.kind.value

    def contains(self, *kinds: Kind) -> bool:
        if self.kind in kinds:
            return True
        if self.kind is Kind.ARRAY:
            return self.element.contains(*kinds)
        return any(member.type.contains(*kinds) for member in self.members)

    def logical(self) -> "Type":
        if self.kind is Kind.ARRAY:
            return array(self.element.logical())
        if self.kind is Kind.STRUCT:
            return struct((m.name, m.type.logical()) for m in self.members)
        return NUMERIC if self.kind is Kind.NUMERIC else self

    def stored(self) -> "Type":
        return _stored(self)

    def duckdb(self) -> str:
        if self.kind is Kind.ARRAY:
            return f"{self.element.duckdb()}[]"
        if self.kind is Kind.STRUCT:
            pairs = zip(self.keys, self.members, strict=True)
            members = ", ".join(f"{quote_name(key)} {m.type.duckdb()}" for key, m in pairs)
            return f"STRUCT({members or f'{EMPTY_STRUCT_KEY} BOOLEAN'})"
        return self.forms.duckdb


def kinds_where(test: Callable[[Forms], object]) -> tuple[Kind, ...]:
    return tuple(kind for kind in SCALARS if test(kind.forms))


@cache
def _forms(kind: Kind, precision: int = 38, scale: int = 9) -> Forms:
    # Imported late, so that programs that only pass types along start without pyarrow.
    from keyaki.types.scalars import forms_of

    return forms_of(Type(kind, precision=precision, scale=scale))


def array(element: Type) -> Type:
    return Type(Kind.ARRAY, item=element)


def struct(members: Iterable[tuple[str, Type]]) -> Type:
    return Type(Kind.STRUCT, members=tuple(StructMember(*member) for member in members))


def numeric(precision: int, scale: int) -> Type:
    return Type(Kind.NUMERIC, precision=precision, scale=scale)


def widest_numeric(numerics: Sequence[Type]) -> Type:
    """The narrowest that holds the values of them all."""
    scale = max(type_.scale for type_ in numerics)
    return numeric(max(type_.whole_digits for type_ in numerics) + scale, scale)


def quote_name(name: str) -> str:
    """A DuckDB identifier."""
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    """A DuckDB string expression. Its parser would end the statement at a NUL."""
    quoted = "'" + text.replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in text else quoted


@cache_within(16 << 20, lambda type_, _: 2 * memory_of(type_))
def _stored(type_: Type) -> Type:
    if type_.kind is Kind.ARRAY:
        return array(type_.element.stored())
    if type_.kind is Kind.STRUCT:
        types = [member.type.stored() for member in type_.members] or [BOOL]
        return struct(zip(type_.keys or (EMPTY_STRUCT_KEY,), types, strict=True))
    storage = type_.kind.forms.storage
    return storage.type if isinstance(storage, StandIn) else type_


@cache_within(16 << 20, lambda type_, _: memory_of(type_))
def _keys(type_: Type) -> tuple[str, ...]:
    uses = Counter(member.name.lower() for member in type_.members)
    return tuple(
        name
        if name and name.isprintable() and name[0] != "$" and uses[name.lower()] == 1
        else f"${i}"
        for i, name in enumerate(member.name for member in type_.members)
    )


@cache_within(16 << 20, lambda type_, _: 2 * memory_of(type_))
def _places(type_: Type) -> dict[str, tuple[int, ...]]:
    places: dict[str, list[int]] = {}
    for place, member in enumerate(type_.members):
        places.setdefault(member.name.lower(), []).append(place)
    return {name: tuple(own) for name, own in places.items()}


BOOL = Type(Kind.BOOL)
INT64 = Type(Kind.INT64)
FLOAT64 = Type(Kind.FLOAT64)
NUMERIC = Type(Kind.NUMERIC)
BIGNUMERIC = Type(Kind.BIGNUMERIC)
STRING = Type(Kind.STRING)
BYTES = Type(Kind.BYTES)
DATE = Type(Kind.DATE)
TIME = Type(Kind.TIME)
DATETIME = Type(Kind.DATETIME)
TIMESTAMP = Type(Kind.TIMESTAMP)
INTERVAL = Type(Kind.INTERVAL)
JSON = Type(Kind.JSON)

# Each kind of range, with the type of its bounds.
RANGES = {Kind.DATE_RANGE: DATE, Kind.DATETIME_RANGE: DATETIME, Kind.TIMESTAMP_RANGE: TIMESTAMP}

# Parquet has no struct without members, so STRUCT<> holds this one, always NULL.
EMPTY_STRUCT_KEY = "_empty"
