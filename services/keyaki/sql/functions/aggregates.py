"""Counts, sums, extremes, and the aggregates that collect values into an array or a string."""

from dataclasses import replace

from keyaki.core import types
from keyaki.core.errors import QueryError
from keyaki.core.types import BYTES, FLOAT64, INT64, NUMERIC, STRING, Kind, Type
from keyaki.sql.expressions import AggregateCall, Call, Column, Expr, Keyword, Literal, SortKey
from keyaki.sql.functions.aggregation import define_aggregate, native, part
from keyaki.sql.functions.arithmetic import digits, finite, numeric_quotient, whole_digits
from keyaki.sql.functions.arrays import make_struct
from keyaki.sql.functions.calls import define, resolve
from keyaki.sql.functions.coercion import INT64_AS_NUMERIC
from keyaki.sql.functions.comparisons import UNORDERED
from keyaki.sql.functions.templates import fail, nested, python, unless, word

# A sum gets this many more digits than its terms, which is room for a trillion rows.
_SUM_DIGITS = 12
# Past this many rows, keeping a LIMIT's rows in a heap saves nothing.
_MAX_HEAP = 10_000
_LARGE = "abs(#0) >= 1000000000000000"
_TWO_TO_64 = "18446744073709551616e0"


def require_constant(call: AggregateCall, position: int) -> None:
    if any(isinstance(node, Column) for node in call.args[position].walk()):
        raise QueryError(f"Argument {position + 1} to {call.name} must be a constant")


def only_where(call: AggregateCall, condition: Expr) -> AggregateCall:
    return replace(
        call, where=resolve("$and", [call.where, condition]) if call.where else condition
    )


def is_present(value: Expr) -> Expr:
    return resolve("$not", [resolve("$is_null", [value])])


def _total_type(call: AggregateCall) -> Type:
    """Wider than any NUMERIC that users see: only the whole sum has to be in range."""
    type_ = call.args[0].type
    return type_ if type_ == FLOAT64 else types.numeric(38, 0 if type_ == INT64 else type_.scale)


def _sum_type(call: AggregateCall) -> Type:
    type_ = call.args[0].type
    return digits(whole_digits(type_) + _SUM_DIGITS, type_.scale)


def _count(call: AggregateCall) -> AggregateCall:
    return part(call, "COUNT")


def _exact_sum(call: AggregateCall) -> Expr:
    if call.args[0].type == NUMERIC and not call.distinct:
        return Call(NUMERIC, "$long_sum", (part(call, "$large_total"), part(call, "$small_total")))
    return Call(call.type, "$sum_in_range", (part(call, "$total"),))


def _numeric_average(call: AggregateCall) -> Expr:
    if call.args[0].type == NUMERIC and not call.distinct:
        totals = part(call, "$large_total"), part(call, "$small_total")
        return Call(NUMERIC, "$long_average", (*totals, _count(call)))
    return resolve("$div", [part(call, "$total"), _count(call)])


def _define_total(name: str, term: str, result: Type) -> None:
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


def _ordered_type(call: AggregateCall) -> Type:
    if call.args[-1].type.kind in UNORDERED:
        raise QueryError(f"{call.name} is not defined for arguments of type {call.args[-1].type}")
    return call.args[0].type


def _minimum(call: AggregateCall) -> Expr:
    """Any NaN makes the result NaN. DuckDB holds NaN the greatest, so it must be asked for."""
    call = replace(call, distinct=False)
    if call.type != FLOAT64:
        return part(call, "$min")
    return resolve("$neg", [part(call, "$max", resolve("$neg", call.args))])


def _extreme_by(call: AggregateCall) -> Expr:
    value, key = call.args
    name = "$max_pair" if call.name == "MAX_BY" else "$min_pair"
    if key.type == FLOAT64 and call.name == "MIN_BY":
        key, name = resolve("$neg", [key]), "$max_pair"
    pair = make_struct([("key", key), ("value", value)])
    return Call(call.type, "$pair_value", (part(call, name, pair),))


def _pair_value(call: Call) -> str:
    """No row's key equals an extreme that is NaN."""
    if call.args[0].type.members[0].type == FLOAT64:
        return "(CASE WHEN NOT isnan((#0).key) THEN (#0).value END)"
    return "(#0).value"


def sort_key(keys: tuple[SortKey, ...]) -> Expr:
    """Bytes that sort as the keys do."""
    args: list[Expr] = []
    for key in keys:
        expr, descending = key.expr, key.descending
        if expr.type == FLOAT64:
            expr, descending = resolve("$neg", [expr]), not descending  # See `order_sql`.
        nulls = "FIRST" if key.nulls_first else "LAST"
        args += [expr, Keyword.of(f"{'DESC' if descending else 'ASC'} NULLS {nulls}")]
    return Call(BYTES, "$sort_key", tuple(args))


def _sort_key_form(call: Call) -> str:
    pairs = (f"#{i}, '{word(call.args[i + 1])}'" for i in range(0, len(call.args), 2))
    return f"create_sort_key({', '.join(pairs)})"


def _collected(call: AggregateCall) -> Expr:
    """The first argument's values as an array, after all the modifiers. NULL if there are none."""
    value = call.args[0]
    if call.ignore_nulls or call.name != "ARRAY_AGG":
        call = only_where(call, is_present(value))
    result = types.array(value.type)
    limit = Literal(INT64, 2**62 if call.limit is None else min(call.limit, 2**62))
    if not call.order_by:
        return Call(result, "$first_values", (part(call, "$list", value), limit))
    pair = make_struct([("key", sort_key(call.order_by)), ("value", value)])
    if 0 < limit.value <= _MAX_HEAP and not call.distinct:
        pairs = part(call, "$least", pair, limit)
    else:
        pairs = part(call, "$list", pair)
    return Call(result, "$first_values", (Call(result, "$sorted_values", (pairs,)), limit))


def _array_type(call: AggregateCall) -> Type:
    if call.args[0].type.kind is Kind.ARRAY:
        raise QueryError(f"ARRAY_AGG cannot collect values of type {call.args[0].type}")
    return call.type


def _delimited_type(call: AggregateCall) -> Type:
    require_constant(call, 1)
    if isinstance(call.args[1], Literal) and call.args[1].value is None:
        raise QueryError("Argument 2 to STRING_AGG must not be NULL")
    return call.type


define_aggregate("COUNT() -> INT64", "count(*)#over", merge="$count_total")
define_aggregate(
    "COUNT(ANY) -> INT64",
    native("count"),
    merge="$count_total",
    of_list="coalesce(list_count(#0), 0)",
)
define_aggregate(
    "COUNTIF(BOOL) -> INT64",
    native("count", "CASE WHEN #0 THEN TRUE END"),
    merge="$count_total",
    of_list="coalesce(len(list_filter(#0, lambda _item: _item)), 0)",
)
define_aggregate("$count_total(INT64) -> INT64", f"CAST(coalesce({native('sum')}, 0) AS BIGINT)")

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
define("$average(NUMERIC, INT64) -> FLOAT64", "(CAST(#0 AS DOUBLE) / #1)")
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
_define_total("$scaled_total(FLOAT64)", f"#0 / {_TWO_TO_64}", FLOAT64)
_define_total("$large_total(NUMERIC)", f"if({_LARGE}, trunc(#0), NULL)", types.numeric(38, 0))
_define_total("$small_total(NUMERIC)", f"if({_LARGE}, #0 - trunc(#0), #0)", NUMERIC)
define(
    "$float_sum(FLOAT64, FLOAT64, INT64) -> FLOAT64",
    f"(CASE WHEN isfinite(#0) THEN #0 / #2 ELSE {finite(f'#1 / #2 * {_TWO_TO_64}', '#1')} END)",
)
define("$long_sum(NUMERIC, NUMERIC) -> NUMERIC", f"if(#0 IS NULL, #1, {_long_mean('1')})")
_SHORT_MEAN = numeric_quotient("#1", NUMERIC, "#2", INT64_AS_NUMERIC)
define(
    "$long_average(NUMERIC, NUMERIC, INT64) -> NUMERIC",
    f"if(#0 IS NULL, {_SHORT_MEAN}, {_long_mean('#2')})",
)

define_aggregate("MIN(T) -> T", recipe=_minimum, result=_ordered_type)
define_aggregate(
    "MAX(T) -> T",
    recipe=lambda call: part(replace(call, distinct=False), "$max"),
    result=_ordered_type,
)
define_aggregate("$min(T) -> T", native("min"), merge="$min", of_list="list_min(#0)")
define_aggregate("$max(T) -> T", native("max"), merge="$max", of_list="list_max(#0)")
define_aggregate("MAX_BY|MIN_BY(T, ANY) -> T", recipe=_extreme_by, result=_ordered_type)
define_aggregate(
    "$max_pair(T) -> T", native("arg_max", "#0, struct_extract(#0, 'key')"), merge="$max_pair"
)
define_aggregate(
    "$min_pair(T) -> T", native("arg_min", "#0, struct_extract(#0, 'key')"), merge="$min_pair"
)
define("$pair_value(ANY) -> ANY", _pair_value)

for _signature, _function in [
    ("ANY_VALUE(T) -> T", "any_value"),
    ("LOGICAL_AND(BOOL) -> BOOL", "bool_and"),
    ("LOGICAL_OR(BOOL) -> BOOL", "bool_or"),
    ("BIT_AND(INT64) -> INT64", "bit_and"),
    ("BIT_OR(INT64) -> INT64", "bit_or"),
    ("BIT_XOR(INT64) -> INT64", "bit_xor"),
]:
    define_aggregate(
        _signature,
        native(_function),
        merge=_signature.partition("(")[0],
        of_list=f"list_aggregate(#0, '{_function}')",
    )

define_aggregate(
    "ARRAY_AGG(T) -> ARRAY<T>",
    recipe=_collected,
    result=_array_type,
    modifiers="DISTINCT NULLS ORDER LIMIT",
)
define_aggregate(
    "ARRAY_CONCAT_AGG(ARRAY<T>) -> ARRAY<T>",
    recipe=lambda call: Call(call.type, "$flatten", (_collected(call),)),
    modifiers="DISTINCT ORDER LIMIT",
)
for _type, _comma in [(STRING, "','"), (BYTES, "b','")]:
    define_aggregate(
        f"STRING_AGG({_type}, {_type} = {_comma}) -> {_type}",
        recipe=lambda call: resolve("ARRAY_TO_STRING", [_collected(call), call.args[1]]),
        result=_delimited_type,
        modifiers="DISTINCT ORDER LIMIT",
    )
define_aggregate("$list(T) -> ARRAY<T>", native("list"), merge="$lists")
define_aggregate("$lists(ARRAY<T>) -> ARRAY<T>", f"flatten({native('list')})")
define_aggregate("$least(T, INT64) -> ARRAY<T>", native("min", "#0, #1"), merge="$least_of_lists")
define_aggregate(
    "$least_of_lists(ARRAY<T>, INT64) -> ARRAY<T>",
    f"list_slice(list_sort(flatten({native('list')})), 1, #1)",
)
define("$sort_key(ANY...) -> BYTES", _sort_key_form)
define("$flatten(ANY) -> ANY", "flatten(#0)")
define("$sorted_values(ANY) -> ANY", "list_transform(list_sort(#0), lambda _pair: _pair.value)")
define(
    "$first_values(ANY, INT64) -> ANY",
    "(CASE WHEN len(#0) > 0 AND #1 > 0 THEN list_slice(#0, 1, #1) END)",
)
