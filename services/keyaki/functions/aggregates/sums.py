"""SUM and AVG. Only the result has to be in range, and not the totals on the way to it."""

from keyaki import types
from keyaki.algebra.expressions import AggregateCall, Call, Expr, Literal
from keyaki.functions.aggregation import define_aggregate, native, part
from keyaki.functions.calls import define, resolve
from keyaki.functions.coercion import INT64_AS_NUMERIC
from keyaki.functions.numbers.arithmetic import digits, finite, numeric_quotient
from keyaki.functions.properties import Properties, declare
from keyaki.functions.templates import fail, nested, python, unless
from keyaki.types import FLOAT64, INT64, NUMERIC, Type
from keyaki.types.scalars.numeric import WHOLE_DIGITS

# A sum gets this many more digits than its terms, which is room for a trillion rows.
SUM_DIGITS = 12
_LARGE = "abs(#0) >= 1000000000000000"
_TWO_TO_64 = "18446744073709551616e0"


def _total_type(call: AggregateCall) -> Type:
    """Wider than any NUMERIC that users see: only the whole sum has to be in range."""
    type_ = call.args[0].type
    return type_ if type_ == FLOAT64 else types.numeric(38, 0 if type_ == INT64 else type_.scale)


def _sum_type(call: AggregateCall) -> Type:
    type_ = call.args[0].type
    return digits(type_.whole_digits + SUM_DIGITS, type_.scale)


def _count(call: AggregateCall) -> AggregateCall:
    return part(call, "COUNT")


def _exact_sum(call: AggregateCall) -> Expr:
    if call.args[0].type == NUMERIC and not call.distinct:
        return Call(NUMERIC, "$long_sum", (part(call, "$large_total"), part(call, "$small_total")))
    has_room = call.type != INT64 and call.type.whole_digits < WHOLE_DIGITS
    return Call(call.type, "$short_sum" if has_room else "$sum_in_range", (part(call, "$total"),))


def _numeric_average(call: AggregateCall) -> Expr:
    if call.args[0].type == NUMERIC and not call.distinct:
        totals = part(call, "$large_total"), part(call, "$small_total")
        return Call(NUMERIC, "$long_average", (*totals, _count(call)))
    if (whole := _sum_type(call).whole_digits) >= WHOLE_DIGITS:
        return resolve("$div", [part(call, "$total"), _count(call)])
    operands = part(call, "$total"), _count(call), Literal(INT64, whole)
    return Call(NUMERIC, "$short_average", operands)


def _short_average(call: Call) -> str:
    """The last argument bounds the total's whole digits, so that the form needs no kernel."""
    total, _, whole = call.args
    assert isinstance(whole, Literal)
    bound = digits(whole.value, total.type.scale)
    return f"({numeric_quotient('#0', bound, '#1', INT64_AS_NUMERIC)})"


def define_total(name: str, term: str, result: Type) -> None:
    terms = f"list_transform(#0, lambda _item: {nested(term, '_item')})"
    define_aggregate(
        f"{name} -> ANY",
        f"CAST({native('sum', term)} AS #type)",
        merge="$total",
        of_list=f"CAST(list_sum({terms}) AS #type)",
        result=lambda _: result,
    )


def _long_mean(count: str) -> str:
    return python("numeric_mean", "CAST(#0 AS VARCHAR)", "#1", count)


def _float_sum(call: AggregateCall) -> Expr:
    divisor = _count(call) if call.name == "AVG" else Literal(INT64, 1)
    totals = part(call, "$total"), part(call, "$scaled_total")
    return Call(FLOAT64, "$float_sum", (*totals, divisor))


define_aggregate("SUM(INT64) -> INT64", recipe=_exact_sum)
define_aggregate("SUM|AVG(FLOAT64) -> FLOAT64", recipe=_float_sum)
define_aggregate("SUM(NUMERIC) -> NUMERIC", recipe=_exact_sum, result=_sum_type)
define_aggregate("AVG(NUMERIC) -> NUMERIC", recipe=_numeric_average)
define_aggregate(
    "AVG(INT64) -> FLOAT64",
    recipe=lambda call: Call(FLOAT64, "$average", (part(call, "$total"), _count(call))),
)
define_aggregate(
    "$total(INT64|FLOAT64|NUMERIC) -> SAME",
    f"CAST({native('sum')} AS #type)",
    merge="$total",
    of_list="CAST(list_sum(#0) AS #type)",
    result=_total_type,
)
declare("SUM", Properties(exact=True, overflows=True))
declare("AVG|$total", Properties(exact=True))
define("$average(NUMERIC, INT64) -> FLOAT64", "(CAST(#0 AS DOUBLE) / #1)")
define("$short_sum(NUMERIC) -> ANY", "CAST(#0 AS #type)")
define("$short_average(NUMERIC, INT64, INT64) -> NUMERIC", _short_average)
define(
    "$sum_in_range(NUMERIC) -> ANY",
    lambda call: unless(
        "#0 IS NOT NULL AND TRY_CAST(#0 AS #type) IS NULL",
        fail(f"{call.type.kind.lower()} overflow in SUM"),
        "CAST(#0 AS #type)",
    ),
)

# A sum can overflow on the way to a result in range. So FLOAT64 is also summed at a scale where it
# cannot, and the whole parts of large NUMERICs, which have no digits to spare, are summed apart.
define_total("$scaled_total(FLOAT64)", f"#0 / {_TWO_TO_64}", FLOAT64)
define_total("$large_total(NUMERIC)", f"if({_LARGE}, trunc(#0), NULL)", types.numeric(38, 0))
define_total("$small_total(NUMERIC)", f"if({_LARGE}, #0 - trunc(#0), #0)", NUMERIC)
define(
    "$float_sum(FLOAT64, FLOAT64, INT64) -> FLOAT64",
    f"(CASE WHEN isfinite(#0) THEN #0 / #2 ELSE {finite(f'#1 / #2 * {_TWO_TO_64}', '#1')} END)",
)
define("$long_sum(NUMERIC, NUMERIC) -> NUMERIC", unless("#0 IS NULL", "#1", _long_mean("1")))
_SHORT_MEAN = numeric_quotient("#1", NUMERIC, "#2", INT64_AS_NUMERIC)
define(
    "$long_average(NUMERIC, NUMERIC, INT64) -> NUMERIC",
    unless("#0 IS NULL", _SHORT_MEAN, _long_mean("#2")),
)
