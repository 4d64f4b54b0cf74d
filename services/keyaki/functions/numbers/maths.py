"""Mathematical functions, and distances between vectors, dense or sparse.

A finite argument that gives an infinite or NaN result is an error.
"""

from dataclasses import replace

from keyaki.algebra.expressions import Call, Expr
from keyaki.base.errors import QueryError
from keyaki.functions.calls import define, resolve, typed
from keyaki.functions.numbers.arithmetic import digits, finite
from keyaki.functions.properties import Properties, declare
from keyaki.functions.templates import NAN, constant, fail, field, let, python, unless, usually
from keyaki.types import FLOAT64, INT64, STRING, Type

ROUNDING_MODES = ("ROUND_HALF_AWAY_FROM_ZERO", "ROUND_HALF_EVEN")


def _real(name: str, form: str, *args: str) -> str:
    shown = fail(
        f"Floating point error in function: {name}({', '.join('{}' for _ in args)})", *args
    )
    return finite(form, *args, failure=shown)


def _define_real(name: str, form: str) -> None:
    define(f"{name}(FLOAT64) -> FLOAT64", _real(name, form, "#0"))


def _float_places(function: str) -> str:
    """Beyond 2^53 a FLOAT64 has no digits left to drop."""
    scale = "pow(10, abs(CAST(#1 AS DOUBLE)))"
    # A product that lands on the deciding point may have been rounded onto it.
    doubtful = f"abs(#0 * _scale) % 1 = {0.5 if function == 'round' else 0}"
    right = f"""CASE WHEN abs(#0 * _scale) >= 9007199254740992 OR #0 = trunc(#0) THEN #0
        WHEN {doubtful} THEN {python("float_round", "#0", "#1", f"'{function}'")}
        ELSE {function}(#0 * _scale) / _scale END"""
    left = f"CASE WHEN isinf(_scale) THEN 0 ELSE {function}(#0 / _scale) * _scale END"
    form = f"""CASE WHEN NOT isfinite(#0) AND #1 IS NOT NULL THEN #0 WHEN #1 >= 0 THEN {right}
        WHEN #0 IS NOT NULL THEN {left} END"""
    return _real(function.upper(), let(form, _scale=scale), "#0", "#1")


def _places(call: Call) -> int | None:
    """How many digits a rounding keeps after the point, if DuckDB can do it."""
    if len(call.args) == 1:
        return 0
    places, *mode = map(constant, call.args[1:])
    usual = all(each and each.value == ROUNDING_MODES[0] for each in mode)
    return places.value if places and places.value >= 0 and usual else None


def _rounded_type(call: Call) -> Type:
    type_, places = call.args[0].type, _places(call)
    if places is None:
        return call.type
    return digits(type_.whole_digits + (call.name != "TRUNC"), min(places, type_.scale))


def _round_numeric(call: Call) -> str:
    places = _places(call)
    if places is None:
        mode = "#2" if len(call.args) > 2 else f"'{ROUNDING_MODES[0]}'"
        rounded = python("numeric_round", "#0", "#1", mode)
        return python("numeric_trunc") if call.name == "TRUNC" else rounded
    scale = call.args[0].type.scale
    if places >= scale:
        return "#0"
    if call.name == "TRUNC":
        return f"(#0 - #0 % {10**-places:.{places}f})"
    if call.name == "ROUND":
        return f"CAST(#0 AS {digits(call.args[0].type.whole_digits + 1, places).duckdb()})"
    return f"CAST({call.name.lower()}(#0) AS #type)"


def check_mode(call: Call) -> None:
    mode = constant(call.args[2])
    if mode and mode.value not in ROUNDING_MODES:
        raise QueryError(f"Invalid rounding mode {mode.value!r}: use {' or '.join(ROUNDING_MODES)}")


def _with_mode(call: Call) -> Call:
    check_mode(call)
    return replace(call, type=_rounded_type(call))


_same_digits = typed(lambda call: call.args[0].type)
define("ABS(INT64|FLOAT64|NUMERIC) -> SAME", "abs(#0)", rewrite=_same_digits, fails=True)
define("SIGN(INT64|NUMERIC) -> SAME", "sign(#0)")
define("SIGN(FLOAT64) -> FLOAT64", "(CASE WHEN isnan(#0) THEN #0 ELSE sign(#0) END)")
define("IS_NAN(FLOAT64) -> BOOL", "isnan(#0)")
define("IS_INF(FLOAT64) -> BOOL", "isinf(#0)")
define("RAND() -> FLOAT64", "random()")
declare("RAND", Properties(volatile=True))

for _name in ("ROUND", "TRUNC", "CEIL", "CEILING", "FLOOR"):
    define(f"{_name}(FLOAT64) -> FLOAT64", f"{_name.lower()}(#0)")
    define(f"{_name}(NUMERIC) -> NUMERIC", _round_numeric, rewrite=typed(_rounded_type), fails=True)
for _name in ("ROUND", "TRUNC"):
    define(f"{_name}(FLOAT64, INT64) -> FLOAT64", _float_places(_name.lower()))
    define(
        f"{_name}(NUMERIC, INT64) -> NUMERIC",
        _round_numeric,
        rewrite=typed(_rounded_type),
        fails=True,
    )
define("ROUND(NUMERIC, INT64, STRING) -> NUMERIC", _round_numeric, rewrite=_with_mode, fails=True)

for _name in (
    *("SQRT", "CBRT", "EXP", "LN", "LOG10", "SIN", "COS", "TAN", "ATAN"),
    *("SINH", "COSH", "TANH", "ASINH", "ACOSH"),
):
    _define_real(_name, f"{_name.lower()}(#0)")
for _name in ("ASIN", "ACOS", "ATANH"):  # Outside their domain DuckDB raises an error of its own.
    _define_real(_name, f"CASE WHEN abs(#0) > 1 THEN {NAN} ELSE {_name.lower()}(#0) END")
for _name, _reciprocal in [("CSC", "sin"), ("SEC", "cos"), ("COT", "tan")]:
    _define_real(_name, f"1 / {_reciprocal}(#0)")
    _define_real(f"{_name}H", f"1 / {_reciprocal}h(#0)")
_define_real("LOG", "ln(#0)")
for _name in ("SQRT", "CBRT", "EXP", "LN", "LOG", "LOG10"):
    _function = "LN" if _name == "LOG" else _name
    define(f"{_name}(NUMERIC) -> NUMERIC", python("numeric_function", f"'{_function}'", "#0"))
define("ATAN2(FLOAT64, FLOAT64) -> FLOAT64", "atan2(#0, #1)")
define("POW|POWER(FLOAT64, FLOAT64) -> FLOAT64", _real("POW", "pow(#0, #1)", "#0", "#1"))
define("POW|POWER(NUMERIC, NUMERIC) -> NUMERIC", python("numeric_power"))
define(
    "LOG(FLOAT64, FLOAT64) -> FLOAT64",
    _real(
        "LOG",
        f"CASE WHEN #1 = 0 OR isinf(#1) THEN #0 * {NAN} ELSE ln(#0) / ln(#1) END",
        "#0",
        "#1",
    ),
)
define("LOG(NUMERIC, NUMERIC) -> NUMERIC", python("numeric_log"))
define(
    "PARSE_NUMERIC(STRING) -> NUMERIC",
    usually(
        r"regexp_full_match(#0, '-?\d{1,29}(\.\d{1,9})?')",
        "CAST(#0 AS #type)",
        python("parse_numeric"),
    ),
)


def _distance(form: str) -> str:
    lengths = fail("Array length mismatch: {} and {}", "len(#0)", "len(#1)")
    nulls = "list_count(#0) < len(#0) OR list_count(#1) < len(#1)"
    checked = unless(nulls, fail("Cannot compute a distance with a NULL array element"), form)
    return f"CASE WHEN len(#0) != len(#1) THEN {lengths} WHEN len(#0) = len(#1) THEN {checked} END"


def _sparse_distance(call: Call) -> Expr:
    """Vectors of (dimension, magnitude) pairs, spread over the dimensions that either has."""
    for arg in call.args:
        members = arg.type.element.members
        if [m.type for m in members] not in ([INT64, FLOAT64], [STRING, FLOAT64]):
            raise QueryError(f"No matching signature for function {call.name} for type {arg.type}")
    left, right = call.args
    dense = [resolve("$dense", pair, safe=call.safe) for pair in ([left, right], [right, left])]
    return resolve(call.name, dense, safe=call.safe)


def _dense(call: Call) -> str:
    dimension, magnitude = (field("_item", key) for key in call.args[0].type.element.keys)
    own, other = (
        f"list_transform(#{i}, lambda _item: CAST({dimension} AS VARCHAR))" for i in (0, 1)
    )
    return python("dense_vector", own, f"list_transform(#0, lambda _item: {magnitude})", other)


_VECTORS = "(ARRAY<FLOAT64>, ARRAY<FLOAT64>) -> FLOAT64"
define(f"EUCLIDEAN_DISTANCE{_VECTORS}", _distance("list_distance(#0, #1)"))
define(
    f"COSINE_DISTANCE{_VECTORS}",
    _distance(
        unless(
            "list_inner_product(#0, #0) = 0 OR list_inner_product(#1, #1) = 0",
            fail("Cannot compute cosine distance against zero vector"),
            "1 - list_inner_product(#0, #1) / "
            "(sqrt(list_inner_product(#0, #0)) * sqrt(list_inner_product(#1, #1)))",
        )
    ),
)
define(
    "EUCLIDEAN_DISTANCE|COSINE_DISTANCE(ARRAY<T>, ARRAY<T>) -> FLOAT64", rewrite=_sparse_distance
)
define("$dense(ARRAY<T>, ARRAY<T>) -> ARRAY<FLOAT64>", _dense)
