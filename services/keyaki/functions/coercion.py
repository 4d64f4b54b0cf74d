"""Which types become which without being asked to, and the type that several values share.

Literals coerce more freely than other expressions: 0.5 can be a NUMERIC, and '2020-01-31' a DATE.
"""

from collections.abc import Sequence
from datetime import datetime, time
from decimal import Decimal

from keyaki import types
from keyaki.algebra.expressions import Call, Expr, GetField, Literal
from keyaki.base.errors import QueryError
from keyaki.functions.literals import number_in, numeric_literal, parse_literal, round_to
from keyaki.types import INT64, Kind, Type
from keyaki.types.scalars import bignumeric
from keyaki.types.scalars.numeric import WHOLE_DIGITS

INT64_AS_NUMERIC = types.numeric(19, 0)

_WIDER = {
    Kind.INT64: (Kind.NUMERIC, Kind.BIGNUMERIC, Kind.FLOAT64),
    Kind.NUMERIC: (Kind.BIGNUMERIC, Kind.FLOAT64),
    Kind.BIGNUMERIC: (Kind.FLOAT64,),
    Kind.DATE: (Kind.DATETIME,),
}
_FROM_LITERAL = {
    Kind.FLOAT64: (Kind.NUMERIC, Kind.BIGNUMERIC),
    Kind.STRING: (Kind.DATE, Kind.TIME, Kind.DATETIME, Kind.TIMESTAMP),
}


def is_untyped(expr: Expr) -> bool:
    """Whether this is a bare NULL, or ERROR(), which has whatever type is wanted too."""
    if isinstance(expr, Call):
        return expr.name == "ERROR" and expr.type == INT64
    return isinstance(expr, Literal) and expr.untyped


def is_bare_literal(expr: Expr) -> bool:
    """Whether this is a literal that was written without naming its type."""
    if isinstance(expr, Literal) and expr.value is not None:
        return expr.type.kind in (Kind.INT64, *_FROM_LITERAL)
    if isinstance(expr, Call) and expr.name == "$array":
        return all(map(_is_written_out, expr.args))
    return is_untyped(expr)


def _is_written_out(expr: Expr) -> bool:
    if isinstance(expr, Call) and expr.name == "$struct":
        return all(map(_is_written_out, expr.args))
    return isinstance(expr, Literal) or is_bare_literal(expr)


def members_of(expr: Expr) -> tuple[Expr, ...]:
    """A struct's fields. Those of a constructor are its arguments, so literals stay literals."""
    if isinstance(expr, Call) and expr.name == "$struct":
        return expr.args
    pairs = zip(expr.type.members, expr.type.keys, strict=True)
    return tuple(GetField(member.type, expr, key) for member, key in pairs)


def elements_of(expr: Expr) -> tuple[Expr, ...]:
    """A literal array's items, or else one expression that stands for any element."""
    if isinstance(expr, Call) and is_bare_literal(expr):
        return expr.args
    return (Call(expr.type.element, "$offset", (expr, Literal(INT64, 0))),)


def equivalent(left: Type, right: Type) -> bool:
    """Whether two types differ at most in their fields' names and their physical digits."""
    if left.kind is not right.kind or len(left.members) != len(right.members):
        return False
    if left.kind is Kind.ARRAY:
        return equivalent(left.element, right.element)
    return all(equivalent(a.type, b.type) for a, b in zip(left.members, right.members, strict=True))


def can_coerce(expr: Expr, type_: Type) -> bool:
    source, target = expr.type.kind, type_.kind
    if is_untyped(expr) or equivalent(expr.type, type_):
        return True
    if source is target is Kind.STRUCT:
        members = members_of(expr)
        return len(members) == len(type_.members) and all(
            can_coerce(value, member.type)
            for value, member in zip(members, type_.members, strict=True)
        )
    if source is target is Kind.ARRAY:
        return is_bare_literal(expr) and all(
            can_coerce(e, type_.element) for e in elements_of(expr)
        )
    if (
        isinstance(expr, Literal)
        and is_bare_literal(expr)
        and target in _FROM_LITERAL.get(source, ())
    ):
        return source is Kind.STRING or _is_in_range(number_in(expr), target)
    return target in _WIDER.get(source, ())


def _is_in_range(number: Decimal, kind: Kind) -> bool:
    if kind is Kind.NUMERIC:
        return number.is_finite() and number.adjusted() < WHOLE_DIGITS
    return number.is_finite() and bignumeric.LEAST <= number <= bignumeric.GREATEST


def coerce(expr: Expr, type_: Type) -> Expr:
    """The expression in exactly this physical type."""
    if expr.type == type_ and not is_untyped(expr):
        return expr
    if not can_coerce(expr, type_):
        raise QueryError(f"Value of type {expr.type} cannot be coerced to {type_}")
    if isinstance(expr, Literal):
        return _coerce_literal(expr, type_)
    if isinstance(expr, Call):
        if is_untyped(expr):
            return Call(type_, expr.name, expr.args, expr.safe)
        if expr.name == "$array":
            return Call(type_, "$array", tuple(coerce(item, type_.element) for item in expr.args))
        if expr.name == "$struct":
            pairs = zip(expr.args, type_.members, strict=True)
            return Call(type_, "$struct", tuple(coerce(arg, m.type) for arg, m in pairs))
    return Call(type_, "$cast", (expr,))


def assign(expr: Expr, type_: Type) -> Expr:
    """The expression as a value for a column or a variable of this type."""
    if not can_coerce(expr, type_):
        raise QueryError(f"Value of type {expr.type} cannot be assigned to type {type_}")
    return coerce(expr, type_)


def _coerce_literal(literal: Literal, type_: Type) -> Literal:
    value = literal.value
    if value is None:
        return Literal(type_, None)
    if type_.kind is Kind.NUMERIC:
        value = round_to(numeric_literal(number_in(literal)).value, type_.scale)
        if value and value.adjusted() >= type_.whole_digits:
            limits = f"NUMERIC({type_.precision}, {type_.scale})"
            raise QueryError(f"Value {literal.value} is out of range for {limits}")
        return Literal(type_, value)
    if type_.kind is Kind.BIGNUMERIC:
        return Literal(type_, bignumeric.from_decimal(number_in(literal)))
    if type_.kind is Kind.FLOAT64:
        return Literal(type_, float(value if literal.type == type_ else number_in(literal)))
    if literal.type.kind is Kind.DATE:
        return Literal(type_, datetime.combine(value, time()))
    try:
        return parse_literal(value, type_)
    except QueryError:
        raise QueryError(f'Could not cast literal "{value}" to type {type_}') from None


def as_numeric(expr: Expr) -> Type:
    """The narrowest NUMERIC that holds a number."""
    if isinstance(expr, Literal):
        return numeric_literal(number_in(expr)).type
    if is_untyped(expr):
        return types.numeric(1, 0)
    return expr.type if expr.type.kind is Kind.NUMERIC else INT64_AS_NUMERIC


def supertype(exprs: Sequence[Expr]) -> Type:
    found = find_supertype(exprs)
    if found is None:
        names = dict.fromkeys(str(expr.type) for expr in exprs if not is_untyped(expr))
        raise QueryError(f"No common supertype of {', '.join(names)}")
    return found


def find_supertype(exprs: Sequence[Expr]) -> Type | None:
    typed = [expr for expr in exprs if not is_untyped(expr)]
    if not typed:
        return INT64
    first = typed[0].type
    if all(expr.type == first for expr in typed):
        return first
    if first.kind in (Kind.STRUCT, Kind.ARRAY):
        if any(expr.type.kind is not first.kind for expr in typed):
            return None
        return _array_supertype(typed) if first.kind is Kind.ARRAY else _struct_supertype(typed)
    fixed = [expr for expr in typed if not is_bare_literal(expr)]
    # Literals take the type of the other values if they can. Among themselves they only widen.
    kinds = {expr.type.kind for expr in fixed or typed}
    start = (fixed or typed)[0].type.kind
    for kind in (start, *_WIDER.get(start, ())):
        if kind in (Kind.NUMERIC, Kind.BIGNUMERIC) and kind not in kinds:
            continue
        if kind not in (Kind.STRUCT, Kind.ARRAY) and all(can_coerce(e, Type(kind)) for e in typed):
            if kind is Kind.NUMERIC:
                return types.widest_numeric([as_numeric(expr) for expr in typed])
            return Type(kind)
    return None


def _struct_supertype(structs: Sequence[Expr]) -> Type | None:
    first = structs[0].type
    if any(len(expr.type.members) != len(first.members) for expr in structs):
        return None
    members = []
    for member, *values in zip(first.members, *map(members_of, structs), strict=True):
        found = find_supertype(values)
        if found is None:
            return None
        members.append((member.name, found))
    return types.struct(members)


def _array_supertype(arrays: Sequence[Expr]) -> Type | None:
    elements = [element for array in arrays for element in elements_of(array)]
    if all(map(is_untyped, elements)):
        return next(array.type for array in arrays if array.type.element != INT64)
    element = find_supertype(elements)
    if element is None or not all(can_coerce(array, types.array(element)) for array in arrays):
        return None
    return types.array(element)
