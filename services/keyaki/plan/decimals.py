"""BIGNUMERIC expressions as DuckDB's own decimals, where 38 digits are sure to hold every value.

Such a decimal has the kind NUMERIC and any scale. It is exact and cannot overflow, so it raises no
error and rounds only where the BIGNUMERIC would. A quotient has 38 places, and so never is one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

from keyaki.algebra.expressions import AggregateCall, Call, Column, Expr, Literal
from keyaki.functions import SUM_DIGITS, as_numeric
from keyaki.types import BIGNUMERIC, INT64, NUMERIC, Kind, Type, numeric, widest_numeric
from keyaki.types.scalars import bignumeric
from keyaki.types.scalars.numeric import INT64_DIGITS

_COMPARISONS = ("$eq", "$ne", "$lt", "$le", "$gt", "$ge", "$between", "$in", "$is_null")
_ROUNDINGS = ("ROUND", "TRUNC", "FLOOR", "CEIL", "CEILING")
_CASTS = (Kind.FLOAT64, Kind.STRING, Kind.INT64, Kind.NUMERIC)


def decimal_type(whole: int, scale: int) -> Type | None:
    precision = max(whole, 1) + scale
    return numeric(precision, scale) if precision <= NUMERIC.precision else None


def common_type(types: Sequence[Type]) -> Type | None:
    widest = widest_numeric(types)
    return decimal_type(widest.whole_digits, widest.scale)


def cast(value: Expr, type_: Type) -> Expr:
    """To a type that has room for it."""
    are_decimals = value.type.kind is type_.kind is Kind.NUMERIC
    if isinstance(value, Literal) and are_decimals and value.type.scale <= type_.scale:
        return Literal(type_, value.value)
    return value if value.type == type_ else Call(type_, "$cast", (value,))


@dataclass(frozen=True)
class Decimals:
    """For the expressions over one input."""

    twins: Mapping[Column, Column]  # For BIGNUMERIC columns, those with the same values.
    # By identity. Without it, each level that has no decimal would ask again about all below it.
    _known: dict[int, tuple[Expr, Expr | None]] = field(default_factory=dict)

    def of(self, expr: Expr) -> Expr | None:
        """The same value as a decimal, if it is a BIGNUMERIC that always fits one."""
        if expr.type != BIGNUMERIC:
            return None
        if id(expr) not in self._known:
            self._known[id(expr)] = expr, self._decimal(expr)
        return self._known[id(expr)][1]

    def _decimal(self, expr: Expr) -> Expr | None:
        match expr:
            case Column():
                return self.twins.get(expr)
            case Literal():
                return _literal(expr.value)
            case Call(name="$cast", args=(value,)) if value.type.kind is Kind.NUMERIC:
                return self.within(value)  # It may be a decimal already, which must not be rounded.
            case Call(name="$cast", args=(value,)) if value.type == INT64:
                return cast(self.within(value), as_numeric(value))
            case Call(name="$add" | "$sub" | "$mul" | "$neg" | "ABS" | "SIGN"):
                return self._arithmetic(expr)
            case Call(name=name) if name in _ROUNDINGS:
                return self._rounding(expr)
            case Call(name="COALESCE" | "NULLIF" | "GREATEST" | "LEAST" | "$case" | "$case_value"):
                args = self._alike(expr.args)
                return Call(args[-1].type, expr.name, args) if args else None
        return None

    def within(self, expr: Expr) -> Expr:
        """The same value and type, with as much as can be computed in decimals."""
        if not isinstance(expr, Call):
            return expr.map(self.within)
        if expr.name == "$cast" and expr.type.kind in _CASTS:
            if (value := self.of(expr.args[0])) and _always_fits(value.type, expr.type):
                return cast(value, expr.type)
        elif expr.name in _COMPARISONS:
            if args := self._alike(expr.args):
                return replace(expr, args=args)
        elif expr.name != "$cast" and (value := self.of(expr)):
            return cast(value, BIGNUMERIC)
        return expr.map(self.within)

    def aggregate(self, call: AggregateCall) -> AggregateCall | None:
        """For MIN and MAX the same call, and for SUM and AVG the total."""
        value = self.of(call.args[0]) if len(call.args) == 1 else None
        if value is None or call.distinct:
            return None
        where = call.where and self.within(call.where)
        if call.name in ("MIN", "MAX"):
            return AggregateCall(value.type, call.name, (value,), where=where)
        if call.name in ("SUM", "AVG") and value.type.precision + SUM_DIGITS <= NUMERIC.precision:
            total = numeric(NUMERIC.precision, value.type.scale)
            return AggregateCall(total, "$total", (value,), where=where)
        return None

    def _alike(self, args: Sequence[Expr]) -> tuple[Expr, ...] | None:
        """With those that are BIGNUMERIC in one type of decimal."""
        found = {i: self.of(arg) for i, arg in enumerate(args) if arg.type == BIGNUMERIC}
        values = {i: value for i, value in found.items() if value}
        if not values or len(values) < len(found):
            return None
        if (common := common_type([value.type for value in values.values()])) is None:
            return None
        return tuple(
            cast(values[i], common) if i in values else self.within(arg)
            for i, arg in enumerate(args)
        )

    def _arithmetic(self, call: Call) -> Expr | None:
        args = tuple(filter(None, map(self.of, call.args)))
        if len(args) < len(call.args):
            return None
        wholes, scales = [a.type.whole_digits for a in args], [a.type.scale for a in args]
        match call.name:
            case "$mul":
                type_ = decimal_type(sum(wholes), sum(scales))
            case "SIGN":
                type_ = decimal_type(1, 0)
            case _:  # A sum may carry.
                type_ = decimal_type(max(wholes) + len(args) - 1, max(scales))
        return Call(type_, call.name, args) if type_ else None

    def _rounding(self, call: Call) -> Expr | None:
        match call.args[1:]:
            case ():
                places = 0
            case (Literal(value=int(places)),) if places >= 0:
                pass
            case _:
                return None
        if (value := self.of(call.args[0])) is None or places >= value.type.scale:
            return value
        type_ = numeric(value.type.whole_digits + 1 + places, places)
        if call.name == "ROUND":
            return cast(value, type_)
        return Call(type_, call.name, (value, *([Literal(INT64, places)] if places else [])))


def _always_fits(decimal: Type, target: Type) -> bool:
    """Otherwise the BIGNUMERIC's own cast must word the error."""
    if target.kind is Kind.NUMERIC:
        return decimal.whole_digits < target.whole_digits
    return target != INT64 or decimal.whole_digits <= INT64_DIGITS


def _literal(value: bytes | None) -> Literal | None:
    if value is None:
        return Literal(numeric(1, 0), None)
    text = bignumeric.to_text(value)
    whole, _, places = text.lstrip("-").partition(".")
    type_ = decimal_type(len(whole), len(places))
    return Literal(type_, Decimal(text)) if type_ else None
