"""Approximate aggregates. Each slot reduces a group to a summary of bounded size, and those merge.

Distinct counts use HyperLogLog (`keyaki.slot.functions.sketches`): DuckDB's own has 64 registers
and is off by 13%. Quantiles and top values use lists of weighted values, exact for small inputs.
"""

from dataclasses import replace

from keyaki.core import types
from keyaki.core.errors import QueryError
from keyaki.core.types import INT64, Kind, Type
from keyaki.sql.expressions import AggregateCall, Call, Expr, Literal
from keyaki.sql.functions.aggregates import is_present, only_where
from keyaki.sql.functions.aggregation import define_aggregate, native, part
from keyaki.sql.functions.arrays import make_struct
from keyaki.sql.functions.calls import define, resolve
from keyaki.sql.functions.casts import cast, cast_form
from keyaki.sql.functions.comparisons import UNORDERED
from keyaki.sql.functions.templates import constant, fail, let, python, unless

_DEFAULT_PRECISION = Literal(INT64, 15)
_MAX_RESULTS = 100_000


def _setting(call: AggregateCall, low: int, high: int) -> int:
    literal = constant(call.args[-1])
    if literal is None or not low <= literal.value <= high:
        raise QueryError(f"The last argument to {call.name} must be a literal from {low} to {high}")
    return int(literal.value)


def _kept(call: AggregateCall) -> Literal:
    """How many weighted values a summary keeps."""
    return Literal(INT64, 2000 + 20 * _setting(call, 1, _MAX_RESULTS))


def _token(call: Call) -> str:
    """Five more bits of bucket than the precision, then the hash's run of zeros in six bits."""
    precision = constant(call.args[1])
    assert precision is not None
    bucket = f"(_hash >> {63 - min(precision.value + 5, 25)})"
    form = f"({bucket} << 6) | least(bit_count(xor(_hash, _hash - 1)), 39)"
    return let(form, _hash="#0")


def _stable_hash(call: Call) -> str:
    """Sketches are stored, and DuckDB's hash may change from one release to the next."""
    type_ = call.args[0].type
    data = "#0" if type_ == types.BYTES else cast_form("#0", type_, types.STRING)
    return f"CAST(md5_number({data}) & 9223372036854775807 AS BIGINT)"


def _sketch(call: AggregateCall) -> Expr:
    value, precision = call.args[0], call.args[1] if len(call.args) > 1 else _DEFAULT_PRECISION
    hashed = resolve("$stable_hash" if call.name == "HLL_COUNT.INIT" else "$hash", [value])
    call = only_where(replace(call, distinct=False), is_present(value))
    kind = Literal(types.STRING, value.type.kind.value)
    return part(call, "$sketch", resolve("$token", [hashed, precision]), precision, kind)


def _checked_sketch(call: AggregateCall) -> Type:
    _setting(call, 10, 24)
    return call.type


def _checked_groupable(call: AggregateCall) -> Type:
    if call.args[0].type.contains(Kind.JSON):
        raise QueryError(f"{call.name} is not defined for arguments of type {call.args[0].type}")
    return call.type


def _weighted(value: Type, weight: Type) -> Type:
    return types.array(types.struct([("value", value), ("weight", weight)]))


def _quantiles(call: AggregateCall) -> Expr:
    value, count = call.args
    if call.ignore_nulls is not False:
        call = only_where(call, is_present(value))
    return Call(call.type, "$quantiles", (part(call, "$sample", value, _kept(call)), count))


def _checked_quantiles(call: AggregateCall) -> Type:
    _kept(call)
    if call.args[0].type.kind in UNORDERED:
        raise QueryError(f"{call.name} is not defined for arguments of type {call.args[0].type}")
    return call.type


def _sample() -> str:
    """Evenly spaced values, each weighing as many as it stands for. Both extremes are kept."""
    rank = "1 + ({}) * (len(_sorted) - 1) // greatest(least(len(_sorted), #1) - 1, 1)".format
    weight = f"CASE WHEN _i = 0 THEN 1 ELSE ({rank('_i')}) - ({rank('_i - 1')}) END"
    item = f"struct_pack(value := _sorted[{rank('_i')}], weight := {weight})"
    items = f"list_transform(range(least(coalesce(len(_sorted), 0), #1)), lambda _i: {item})"
    return let(items, _sorted=f"list_sort({native('list')}, 'ASC', 'NULLS FIRST')")


def _quantiles_form(call: Call) -> str:
    floats = call.type.element.kind is Kind.FLOAT64
    key = "-_item.value, 'DESC NULLS FIRST'" if floats else "_item.value, 'ASC NULLS FIRST'"
    keyed = f"list_transform(#0, lambda _item: {{'key': create_sort_key({key}), 'item': _item}})"
    weights = "list_transform(_sorted, lambda _each: _each.item.weight)"
    chosen = f"list_select(_sorted, {python('quantile_positions', weights, '#1')})"
    values = f"list_transform({chosen}, lambda _each: _each.item.value)"
    return f"CASE WHEN len(#0) > 0 THEN {let(values, _sorted=f'list_sort({keyed})')} END"


def _tallied(items: str) -> str:
    """The `#1` heaviest of a list of weighted values, once the weights of equal values are added.

    Python adds them, because a DuckDB lambda that indexes a long list copies it again and again.
    """
    keys = "list_transform(_all, lambda _item: create_sort_key(_item.value, 'ASC NULLS FIRST'))"
    weights = "list_transform(_all, lambda _item: CAST(_item.weight AS VARCHAR))"
    values = (
        "list_transform(list_select(_all, CAST(_top[1] AS BIGINT[])), lambda _item: _item.value)"
    )
    top = let(
        f"CAST(list_zip({values}, _top[2]) AS #type)", _top=python("tally", keys, weights, "#1")
    )
    return let(f"CASE WHEN len(_all) > 0 THEN {top} END", _all=items)


def _counted() -> str:
    entries = f"map_entries({native('histogram')})"
    values = f"list_transform({entries}, lambda _e: {{'weight': _e.value, 'value': _e.key}})"
    nulls = f"[{{'weight': count(*)#over - {native('count')}, 'value': NULL}}]"
    present = f"list_filter(list_concat({values}, {nulls}), lambda _item: _item.weight > 0)"
    return f"CAST(list_slice(list_sort({present}, 'DESC'), 1, #1) AS #type)"


def _top(call: AggregateCall) -> Expr:
    value, *weight, count = call.args
    if weight:
        checked = resolve("$weight", [cast(weight[0], weight[0].type.logical())])
        summary = part(
            call, "$tally", make_struct([("value", value), ("weight", checked)]), _kept(call)
        )
    else:
        summary = part(call, "$counts", value, _kept(call))
    return cast(Call(summary.type, "$first_values", (summary, count)), call.type)


def _top_type(call: AggregateCall) -> Type:
    _kept(call)
    _checked_groupable(call)
    weight = ("sum", call.args[1].type.logical()) if len(call.args) > 2 else ("count", INT64)
    return types.array(types.struct([("value", call.args[0].type), weight]))


def _extracted(sketch: Expr) -> Expr:
    return resolve("HLL_COUNT.EXTRACT", [sketch])


define_aggregate(
    "APPROX_COUNT_DISTINCT(T) -> INT64",
    recipe=lambda call: _extracted(_sketch(call)),
    result=_checked_groupable,
)
define_aggregate(
    "HLL_COUNT.INIT(INT64|NUMERIC|STRING|BYTES, INT64 = 15) -> BYTES",
    recipe=_sketch,
    result=_checked_sketch,
)
define_aggregate(
    "HLL_COUNT.MERGE(BYTES) -> INT64",
    recipe=lambda call: _extracted(part(call, "HLL_COUNT.MERGE_PARTIAL")),
)
define_aggregate(
    "HLL_COUNT.MERGE_PARTIAL(BYTES) -> BYTES",
    python("merge_sketches", native("list")),
    merge="HLL_COUNT.MERGE_PARTIAL",
)
define_aggregate(
    "$sketch(INT64, INT64, STRING) -> BYTES",
    python("make_sketch", "list(DISTINCT #0)#over", "#1", "#2"),
    merge="HLL_COUNT.MERGE_PARTIAL",
)
define("HLL_COUNT.EXTRACT(BYTES) -> INT64", python("estimate"))
define("$hash(ANY) -> INT64", "CAST(hash(#0) >> 1 AS BIGINT)")
define("$stable_hash(ANY) -> INT64", _stable_hash)
define("$token(INT64, INT64) -> INT64", _token)

define_aggregate(
    "APPROX_QUANTILES(T, INT64) -> ARRAY<T>",
    recipe=_quantiles,
    result=_checked_quantiles,
    modifiers="DISTINCT NULLS",
)
define_aggregate(
    "$sample(T, INT64) -> ANY",
    _sample(),
    merge="$lists",
    result=lambda call: _weighted(call.args[0].type, INT64),
)
define("$quantiles(ANY, INT64) -> ANY", _quantiles_form)

define_aggregate("APPROX_TOP_COUNT(T, INT64) -> ANY", recipe=_top, result=_top_type, modifiers="")
define_aggregate(
    "APPROX_TOP_SUM(T, INT64|FLOAT64|NUMERIC, INT64) -> ANY",
    recipe=_top,
    result=_top_type,
    modifiers="",
)
define_aggregate(
    "$counts(T, INT64) -> ANY",
    _counted(),
    merge="$tallies",
    result=lambda call: _weighted(call.args[0].type, INT64),
)
define_aggregate("$tally(T, INT64) -> ARRAY<T>", _tallied(native("list")), merge="$tallies")
define_aggregate("$tallies(ARRAY<T>, INT64) -> ARRAY<T>", _tallied(f"flatten({native('list')})"))
define(
    "$weight(INT64|FLOAT64|NUMERIC) -> SAME",
    unless(
        "#0 < 0 OR isnan(#0)",
        fail("APPROX_TOP_SUM does not support negative or NaN weights"),
        "CAST(#0 AS #type)",
    ),
)
