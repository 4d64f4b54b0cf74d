"""Sort order, window frames, and the numbering and navigation functions."""

from collections.abc import Sequence

from keyaki.core.errors import QueryError
from keyaki.core.types import FLOAT64, INT64, Type
from keyaki.sql.expressions import (
    AggregateCall,
    Call,
    Edge,
    Expr,
    FrameBound,
    Literal,
    SortKey,
    WindowCall,
)
from keyaki.sql.functions.aggregates import is_present, only_where, require_constant, sort_key
from keyaki.sql.functions.aggregation import aggregate_sql, define_aggregate, native, part
from keyaki.sql.functions.arrays import make_struct
from keyaki.sql.functions.comparisons import UNORDERED
from keyaki.sql.functions.templates import Render, literal_sql

# More rows than any partition has, and few enough to add to a row's number.
_ALL_ROWS = 2**60


def order_sql(keys: Sequence[SortKey], render: Render) -> str:
    """The items of an ORDER BY."""
    return ", ".join(_ordered(key, render(key.expr)) for key in keys)


def _ordered(key: SortKey, text: str) -> str:
    descending = key.descending
    if key.expr.type == FLOAT64:
        # GoogleSQL sorts NaN below all numbers and DuckDB above. The negatives, reversed, agree.
        text, descending = f"-{text}", not descending
    return (
        f"{text} {'DESC' if descending else 'ASC'} NULLS {'FIRST' if key.nulls_first else 'LAST'}"
    )


def window_sql(call: WindowCall, render: Render) -> str:
    clauses, frame = [], call.frame
    if call.partition_by:
        clauses.append(f"PARTITION BY {', '.join(map(render, call.partition_by))}")
    if frame and not frame.rows and (frame.start.offset or frame.end.offset):
        (key,) = call.order_by
        clauses.append(f"ORDER BY {_ordered(key, _with_room(render(key.expr), key.expr.type))}")
    elif call.order_by:
        clauses.append(f"ORDER BY {order_sql(call.order_by, render)}")
    if frame:
        measure = None if frame.rows or not call.order_by else call.order_by[0].expr.type
        start, end = _bound(frame.start, measure), _bound(frame.end, measure)
        clauses.append(f"{'ROWS' if frame.rows else 'RANGE'} BETWEEN {start} AND {end}")
    return aggregate_sql(call.function, render, f" OVER ({' '.join(clauses)})")


def _with_room(value: str, type_: Type) -> str:
    """A RANGE frame's key or offset, in a type in which DuckDB can add the two."""
    if type_ == FLOAT64:
        return f"CAST({value} AS DOUBLE)"
    return f"CAST({value} AS {'HUGEINT' if type_ == INT64 else 'DECIMAL(38,9)'})"


def _bound(bound: FrameBound, measure: Type | None) -> str:
    if bound.edge is Edge.CURRENT_ROW:
        return bound.edge
    if bound.offset is None:
        return f"UNBOUNDED {bound.edge}"
    if measure is None:
        return f"{min(bound.offset.value, _ALL_ROWS)} {bound.edge}"
    return f"{_with_room(literal_sql(bound.offset), measure)} {bound.edge}"


def _checked_count(call: AggregateCall, position: int, least: int) -> Type:
    require_constant(call, position)
    count = call.args[position]
    if isinstance(count, Literal) and (count.value is None or count.value < least):
        raise QueryError(
            f"Argument {position + 1} to {call.name} must be at least {least}, and not NULL"
        )
    return call.type


def _checked_percentile(call: AggregateCall) -> Type:
    require_constant(call, 1)
    value, percentile = call.args
    if isinstance(percentile, Literal) and (
        percentile.value is None or not 0 <= percentile.value <= 1
    ):
        raise QueryError(f"The percentile of {call.name} must be in the range [0, 1]")
    if value.type.kind in UNORDERED:
        raise QueryError(f"{call.name} is not defined for arguments of type {value.type}")
    return call.type


def _counted(call: AggregateCall) -> AggregateCall:
    return call if call.ignore_nulls is False else only_where(call, is_present(call.args[0]))


def _sortable(value: Expr) -> Expr:
    return make_struct([("key", sort_key((SortKey(value),))), ("value", value)])


def _discrete(call: AggregateCall) -> Expr:
    value, percentile = call.args
    chosen = part(_counted(call), "$quantile", _sortable(value), percentile)
    return Call(call.type, "$pair_value", (chosen,))


def _continuous(call: AggregateCall) -> Expr:
    value, percentile = call.args
    ordered = part(_counted(call), "$sorted_list", value)
    return Call(call.type, "$interpolate", (ordered, percentile))


def _window(signature: str, form: str, modifiers: str = "") -> None:
    define_aggregate(signature, form, modifiers=modifiers, window_only=True)


for _name in ("ROW_NUMBER", "RANK", "DENSE_RANK"):
    _window(f"{_name}() -> INT64", f"{_name.lower()}()#over")
for _name in ("PERCENT_RANK", "CUME_DIST"):
    _window(f"{_name}() -> FLOAT64", f"{_name.lower()}()#over")
for _name in ("FIRST_VALUE", "LAST_VALUE"):
    _window(f"{_name}(T) -> T", f"{_name.lower()}(#0 #nulls)#over", "NULLS")
define_aggregate(
    "NTILE(INT64) -> INT64",
    "ntile(#0)#over",
    result=lambda call: _checked_count(call, 0, 1),
    modifiers="",
    window_only=True,
)
define_aggregate(
    "NTH_VALUE(T, INT64) -> T",
    f"nth_value(#0, least(#1, {_ALL_ROWS}) #nulls)#over",
    result=lambda call: _checked_count(call, 1, 1),
    modifiers="NULLS",
    window_only=True,
)
define_aggregate(
    "LAG|LEAD(T, INT64 = 1, T?) -> T",
    lambda call: (
        f"{call.name.lower()}(#0, least(#1, {_ALL_ROWS}){', #2' * (len(call.args) - 2)})#over"
    ),
    result=lambda call: _checked_count(call, 1, 0),
    modifiers="",
    window_only=True,
)
define_aggregate(
    "PERCENTILE_DISC(T, FLOAT64|NUMERIC) -> T",
    recipe=_discrete,
    result=_checked_percentile,
    modifiers="NULLS",
    window_only=True,
)
define_aggregate("$quantile(T, ANY) -> T", native("quantile_disc", "#0, #1"))
