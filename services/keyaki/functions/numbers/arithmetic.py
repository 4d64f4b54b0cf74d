"""Arithmetic and bit operators. Overflow and division by zero are errors in every type.

A NUMERIC result has as many digits as its operands can need, and no more: DuckDB computes up to 18
digits in 64 bits. Nothing is rounded until a scale passes 9, and nothing goes through FLOAT64.
"""

from dataclasses import replace

from keyaki.algebra.expressions import Call, Expr, Literal
from keyaki.functions.calls import alias, define, typed
from keyaki.functions.properties import Properties, declare
from keyaki.functions.templates import constant, fail, let, python, unless
from keyaki.types import NUMERIC, Type, numeric
from keyaki.types.scalars.int64 import INT64_RANGE
from keyaki.types.scalars.numeric import INT64_DIGITS, MAX_SCALE, WHOLE_DIGITS

_MAX_DIGITS = 38


def digits(whole: int, scale: int) -> Type:
    """The NUMERIC with this many digits before and after the point, as far as GoogleSQL allows."""
    whole, scale = min(whole, WHOLE_DIGITS), min(scale, MAX_SCALE)
    return numeric(max(whole + scale, 1), scale)


def finite(result: str, *inputs: str, failure: str = fail("Floating point overflow")) -> str:
    """A FLOAT64 result, which may be infinite or NaN only if an input is."""
    overflow = " AND ".join(["NOT isfinite(_result)", *(f"isfinite({i})" for i in inputs)])
    return let(unless(overflow, failure, "_result"), _result=result)


def _may_overflow(call: Call) -> bool:
    """A NUMERIC result that has fewer digits than GoogleSQL allows has room for any value."""
    is_widest = call.type.whole_digits >= WHOLE_DIGITS
    return is_widest or sum(arg.type.precision for arg in call.args) > _MAX_DIGITS


def _sum_type(call: Call) -> Type:
    left, right = (arg.type for arg in call.args)
    return digits(max(left.whole_digits, right.whole_digits) + 1, max(left.scale, right.scale))


def _numeric_sum(call: Call) -> str:
    operator = "+" if call.name == "$add" else "-"
    if call.type.precision <= INT64_DIGITS:
        return f"CAST(#0 {operator} #1 AS #type)"
    return f"CAST(CAST(#0 AS #type) {operator} #1 AS #type)"


def _product_type(call: Call) -> Type:
    left, right = (arg.type for arg in call.args)
    scale = left.scale + right.scale
    return digits(left.whole_digits + right.whole_digits + (scale > MAX_SCALE), scale)


def _numeric_product(call: Call) -> str:
    left, right = (arg.type for arg in call.args)
    precision, scale = left.precision + right.precision, left.scale + right.scale
    if precision <= INT64_DIGITS:
        return "CAST(#0 * #1 AS #type)"
    # Left to itself, DuckDB would keep the product of two 64-bit decimals in 64 bits.
    wide = f"DECIMAL({max(left.precision, INT64_DIGITS + 1)},{left.scale})"
    native = f"CAST(CAST(#0 AS {wide}) * #1 AS #type)"
    if precision <= _MAX_DIGITS or scale <= MAX_SCALE:
        return native
    small = "#0 BETWEEN -1000000000 AND 1000000000 AND #1 BETWEEN -1000000000 AND 1000000000"
    # The terms have one sign and only the last has digits to round, so their sum is exact.
    terms = "_whole * #1 + (#0 - _whole) * trunc(#1) + "
    terms += "CAST((#0 - _whole) * (#1 - trunc(#1)) AS DECIMAL(38,9))"
    long_hand = let(f"CAST({terms} AS #type)", _whole="CAST(trunc(#0) AS DECIMAL(29,0))")
    return f"(CASE WHEN {small} THEN {native} ELSE {long_hand} END)"


def numeric_quotient(dividend: str, left: Type, divisor: str, right: Type) -> str:
    """Rounds half away from zero, in the narrowest integers that the operands leave room in.

    DuckDB takes about a millisecond to plan each form, so it has only those that the types need.
    """

    def in_integers(precision: int) -> str:
        shift = 10 ** (MAX_SCALE + right.scale - left.scale)
        quotient = let(
            "(2 * _dividend + sign(_dividend) * abs(_divisor)) // (2 * _divisor)",
            _dividend=f"{_unscaled(dividend, left, precision)} * {shift}",
            _divisor=_unscaled(divisor, right, precision),
        )
        return f"CAST(CAST({quotient} AS DECIMAL({precision},0)) * 0.000000001 AS #type)"

    def if_within(whole: int, form: str, otherwise: str) -> str:
        most, operands = 10**whole - 1, ((dividend, left), (divisor, right))
        tests = [f"{x} BETWEEN -{most} AND {most}" for x, t in operands if t.whole_digits > whole]
        if not tests:
            return form
        return f"CASE WHEN {' AND '.join(tests)} THEN {form} ELSE {otherwise} END"

    scale = max(left.scale, right.scale)
    slow = f"CAST({python('numeric_divide', f'CAST({dividend} AS VARCHAR)', divisor)} AS #type)"
    wide = if_within(_MAX_DIGITS - 1 - MAX_SCALE - scale, in_integers(_MAX_DIGITS), slow)
    room = min(INT64_DIGITS - MAX_SCALE - right.scale, INT64_DIGITS - 2 * scale)
    return if_within(room, in_integers(INT64_DIGITS), wide) if room > 2 else wide


def _quotient_type(call: Call) -> Type:
    left, right = (arg.type for arg in call.args)
    return digits(left.whole_digits + right.scale, MAX_SCALE)


def _numeric_quotient(call: Call) -> str:
    left, right = (arg.type for arg in call.args)
    return _divisor_checked(call, numeric_quotient("#0", left, "#1", right))


def _unscaled(value: str, type_: Type, precision: int) -> str:
    integer = "BIGINT" if precision <= INT64_DIGITS else "HUGEINT"
    if not type_.scale:
        return f"CAST({value} AS {integer})"
    decimal = f"CAST({value} AS DECIMAL({precision},{type_.scale}))"
    return f"CAST({decimal} * {10**type_.scale} AS {integer})"


def _divisor_checked(call: Call, form: str) -> str:
    divisor = constant(call.args[1])
    if divisor and divisor.value != 0:
        return f"({form})"
    return unless("#1 = 0 AND #0 IS NOT NULL", fail("division by zero: {} / {}", "#0", "#1"), form)


def _float_quotient(call: Call) -> str:
    divisor = constant(call.args[1])
    if divisor and abs(divisor.value) >= 1:
        return "(#0 / #1)"
    return _divisor_checked(call, finite("#0 / #1", "#0", "#1"))


def _float_operator(operator: str) -> str:
    return finite(f"#0 {operator} #1", "#0", "#1")


def _negated(call: Call) -> Expr:
    """A negative literal stays a literal."""
    (literal,) = call.args
    if not isinstance(literal, Literal) or literal.value in (None, INT64_RANGE.start):
        return replace(call, type=call.args[0].type)
    value = literal.value
    exact = value.copy_negate() if literal.type.logical() == NUMERIC and value else -value
    return Literal(literal.type, exact, digits=literal.digits and literal.digits.copy_negate())


def _remainders(call: Call) -> float | None:
    divisor = call.args[1].value if isinstance(call.args[1], Literal) else None
    return abs(divisor) if isinstance(divisor, int) else None


def _shift(form: str) -> str:
    unsigned = "(CAST(#0 AS HUGEINT) & 18446744073709551615)"
    bits = f"CAST({form.format(unsigned)} & 18446744073709551615 AS HUGEINT)"
    signed = f"CAST(xor({bits}, 9223372036854775808) - 9223372036854775808 AS BIGINT)"
    return unless("#1 < 0", fail("Bitwise shift by a negative offset: {}", "#1"), signed)


define("$add(INT64, INT64) -> INT64", "(#0 + #1)", fails=True)
define("$sub(INT64, INT64) -> INT64", "(#0 - #1)", fails=True)
define("$mul(INT64, INT64) -> INT64", "(#0 * #1)", fails=True)
define("$add(FLOAT64, FLOAT64) -> FLOAT64", _float_operator("+"))
define("$sub(FLOAT64, FLOAT64) -> FLOAT64", _float_operator("-"))
define("$mul(FLOAT64, FLOAT64) -> FLOAT64", _float_operator("*"))
define("$div(FLOAT64, FLOAT64) -> FLOAT64", _float_quotient)
define(
    "$add|$sub(NUMERIC, NUMERIC) -> NUMERIC",
    _numeric_sum,
    rewrite=typed(_sum_type),
    fails=_may_overflow,
)
define(
    "$mul(NUMERIC, NUMERIC) -> NUMERIC",
    _numeric_product,
    rewrite=typed(_product_type),
    fails=_may_overflow,
)
define(
    "$div(NUMERIC, NUMERIC) -> NUMERIC",
    _numeric_quotient,
    rewrite=typed(_quotient_type),
    fails=_may_overflow,
)
define("$neg(INT64) -> INT64", "(0 - #0)", rewrite=_negated, fails=True)
define("$neg(FLOAT64|NUMERIC) -> SAME", "(-#0)", rewrite=_negated)
for _name, _sign in {"$add": "+", "$sub": "-", "$mul": "*", "$div": "/", "$neg": "-"}.items():
    declare(_name, Properties(spelling=_sign, strict_args=2))

define("SAFE_ADD(INT64|FLOAT64|NUMERIC, SAME) -> SAME", rewrite=alias("$add", safe=True))
define("SAFE_SUBTRACT(INT64|FLOAT64|NUMERIC, SAME) -> SAME", rewrite=alias("$sub", safe=True))
define("SAFE_MULTIPLY(INT64|FLOAT64|NUMERIC, SAME) -> SAME", rewrite=alias("$mul", safe=True))
define("SAFE_DIVIDE(FLOAT64|NUMERIC, SAME) -> SAME", rewrite=alias("$div", safe=True))
define("SAFE_NEGATE(INT64|FLOAT64|NUMERIC) -> SAME", rewrite=alias("$neg", safe=True))
define("IEEE_DIVIDE(FLOAT64, FLOAT64) -> FLOAT64", "(#0 / #1)")
define("DIV(INT64, INT64) -> INT64", lambda call: _divisor_checked(call, "#0 // #1"), fails=True)
define("MOD(INT64|NUMERIC, SAME) -> SAME", lambda call: _divisor_checked(call, "#0 % #1"))
declare("MOD", Properties(most_values=_remainders))
define("DIV(NUMERIC, NUMERIC) -> NUMERIC", python("numeric_div"))

define("$bit_and(INT64, INT64) -> INT64", "(#0 & #1)")
define("$bit_or(INT64, INT64) -> INT64", "(#0 | #1)")
define("$bit_xor(INT64, INT64) -> INT64", "xor(#0, #1)")
define("$bit_not(INT64) -> INT64", "(~#0)")
define(
    "$shift_left(INT64, INT64) -> INT64",
    _shift("(CAST({} AS UHUGEINT) << CAST(least(#1, 64) + 0 * #1 AS UHUGEINT))"),
)
define("$shift_right(INT64, INT64) -> INT64", _shift("({} >> #1)"))
define("BIT_COUNT(INT64) -> INT64", "bit_count(#0)")
define("$bit_and|$bit_or|$bit_xor(BYTES, BYTES) -> BYTES", lambda call: python(call.name[1:]))
define("$shift_left|$shift_right(BYTES, INT64) -> BYTES", lambda call: python(call.name[1:]))
define("$bit_not(BYTES) -> BYTES", python("bit_not"))
define("BIT_COUNT(BYTES) -> INT64", python("bit_count"))
for _name, _sign in {"$bit_and": "&", "$bit_or": "|", "$bit_xor": "^", "$bit_not": "~"}.items():
    declare(_name, Properties(spelling=_sign))
declare("$shift_left", Properties(spelling="<<"))
declare("$shift_right", Properties(spelling=">>"))
