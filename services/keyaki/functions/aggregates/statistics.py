"""Variance, covariance and correlation, all from co-moments, which merge without losing digits."""

from dataclasses import replace
from itertools import product

from keyaki import types
from keyaki.algebra.expressions import AggregateCall, Call, Expr, GetField, Keyword
from keyaki.functions.aggregates.basic import is_present, only_where
from keyaki.functions.aggregation import define_aggregate, native, part
from keyaki.functions.calls import define, resolve
from keyaki.functions.coercion import coerce
from keyaki.functions.generic.comparisons import may_be_nan
from keyaki.functions.numbers.arithmetic import finite
from keyaki.functions.templates import NAN, fail, let, placeholders, unless, word
from keyaki.types import FLOAT64, INT64, Kind

# The state of DuckDB's covar_pop.
_MOMENTS = types.struct(
    [("count", INT64), *((n, FLOAT64) for n in ("meanx", "meany", "co_moment"))]
)
_FLOAT_DIGITS = 15
_SHRINKAGE = 2.0**560
_NEAREST = "CAST(CAST(trunc(#0) AS DOUBLE) AS HUGEINT)"


def _terms(value: Expr, call: AggregateCall) -> list[Expr]:
    """FLOAT64s that add up to the value: several, if it may have too many digits for one."""
    type_ = value.type
    if type_.kind is Kind.FLOAT64 or type_.precision <= _FLOAT_DIGITS or call.distinct:
        return [coerce(value, FLOAT64)]
    names = ["$leading_digits", "$fraction"] + ["$middle_digits"] * (
        type_.whole_digits > _FLOAT_DIGITS
    )
    return [resolve(name, [value]) for name in names]


def _co_moment(call: AggregateCall, x: Expr, y: Expr) -> Expr:
    pairs = product(_terms(x, call), _terms(y, call))
    return resolve("$plain_sum", [part(call, "$co_moment", *pair) for pair in pairs])


def _statistic(call: AggregateCall) -> Expr:
    x, y = call.args[0], call.args[-1]
    if len(call.args) == 2:
        call = only_where(call, resolve("$and", [is_present(x), is_present(y)]))
    pairs = [(x, y), (x, x), (y, y)] if call.name == "CORR" else [(x, y)]
    finite = resolve("$and", [resolve("$is_finite", [arg]) for arg in call.args])
    all_finite = part(replace(call, distinct=False), "LOGICAL_AND", finite)
    moments = [_co_moment(call, *pair) for pair in pairs]
    if len(call.args) == 1 and may_be_nan(x) and not call.distinct:
        shrunk = resolve("$shrunk", [x])
        moments.append(_co_moment(call, shrunk, shrunk))
    return resolve(
        "$statistic", [Keyword.of(call.name), part(call, "COUNT", x), all_finite, *moments]
    )


def _statistic_form(call: Call) -> str:
    """`#1` is the count, `#2` whether all values are finite, and the rest are co-moments."""
    name = word(call.args[0])
    freedom = "#1" if name.endswith("_POP") else "(#1 - 1)"
    failure = fail(f"Floating point overflow in {name}")
    if name == "CORR":
        value = "#3 / (sqrt(#4) * sqrt(#5))"
        value = let("CASE WHEN abs(_r) BETWEEN 1 AND 2 THEN sign(_r) ELSE _r END", _r=value)
        value = unless("NOT (isfinite(#3) AND isfinite(#4) AND isfinite(#5))", failure, value)
    elif name.startswith("COVAR"):
        value = unless("NOT isfinite(#3)", failure, f"#3 / {freedom}")
    else:
        value = finite(_spread(call, freedom), failure=failure)
    return f"(CASE WHEN {freedom} <= 0 THEN NULL WHEN #2 THEN {value} ELSE {NAN} END)"


def _spread(call: Call, freedom: str) -> str:
    """A variance or its root. If the squares overflow, those of the shrunken values serve."""
    is_root = word(call.args[0]).startswith("STDDEV")
    spread = f"{'sqrt' * is_root}(greatest({{}}, 0) / {freedom})".format
    if len(call.args) == 4:
        return spread("#3")
    regrown = spread("#4") + f" * {_SHRINKAGE}" * (1 if is_root else 2)
    return f"if(isfinite(#3), {spread('#3')}, {regrown})"


define_aggregate(
    "STDDEV|STDDEV_POP|STDDEV_SAMP|VARIANCE|VAR_POP|VAR_SAMP(FLOAT64|NUMERIC) -> FLOAT64",
    recipe=_statistic,
)
define_aggregate(
    "CORR|COVAR_POP|COVAR_SAMP(FLOAT64|NUMERIC, SAME) -> FLOAT64", recipe=_statistic, modifiers=""
)
define_aggregate(
    "$co_moment(FLOAT64, FLOAT64) -> FLOAT64",
    native("regr_sxy", "#*"),
    in_phases=lambda call: GetField(FLOAT64, part(call, "$moments"), "co_moment"),
)
define_aggregate(
    "$moments(FLOAT64, FLOAT64) -> ANY",
    f"CAST({native('covar_pop', '#*')} EXPORT_STATE AS #type)",
    merge="$merged_moments",
    result=lambda _: _MOMENTS,
)
_STATE = "CAST(#0 AS STRUCT(count UBIGINT, meanx DOUBLE, meany DOUBLE, co_moment DOUBLE))"
_COMBINED = native(
    "combine_aggr", f"to_aggregate_state({_STATE}, 'covar_pop', ['DOUBLE', 'DOUBLE'])"
)
define_aggregate("$merged_moments(T) -> T", f"CAST({_COMBINED} AS #type)", merge="$merged_moments")

define("$statistic(PART, INT64, BOOL, FLOAT64...) -> FLOAT64", _statistic_form)
define("$plain_sum(FLOAT64...) -> FLOAT64", lambda call: f"({' + '.join(placeholders(call.args))})")
# Smaller values count for nothing when squares overflow, and shrunken they would be slow denormals.
define("$shrunk(FLOAT64) -> FLOAT64", f"if(abs(#0) > 1e100, #0 / {_SHRINKAGE}, 0 * #0)")
define("$is_finite(FLOAT64) -> BOOL", "isfinite(#0)")
for _name, _large, _small in [
    ("$leading_digits", _NEAREST, "#0"),
    ("$middle_digits", f"CAST(trunc(#0) AS HUGEINT) - {_NEAREST}", "0"),
    ("$fraction", "#0 % 1", "0"),
]:
    define(
        f"{_name}(NUMERIC) -> FLOAT64",
        f"(CASE WHEN abs(#0) >= 1000000 THEN CAST({_large} AS DOUBLE) "
        f"WHEN #0 IS NOT NULL THEN CAST({_small} AS DOUBLE) END)",
    )
