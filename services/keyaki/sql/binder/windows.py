"""OVER clauses and their frames."""

from collections.abc import Iterable
from typing import Any

from keyaki.core.errors import QueryError
from keyaki.core.types import INT64, Kind, Type
from keyaki.sql.binder.scope import Block, Scope, error
from keyaki.sql.binder.trees import literal_in
from keyaki.sql.binder.types import is_groupable, is_orderable
from keyaki.sql.expressions import (
    AggregateCall,
    Edge,
    Expr,
    Frame,
    FrameBound,
    SortKey,
    WindowCall,
)
from keyaki.sql.syntax.nodes import Node

_RANKS = ("RANK", "DENSE_RANK", "PERCENT_RANK", "CUME_DIST", "NTILE", "LAG", "LEAD")
_PERCENTILES = ("PERCENTILE_CONT", "PERCENTILE_DISC")
_NEED_ORDER = (*_RANKS, "FIRST_VALUE", "LAST_VALUE", "NTH_VALUE")
_TAKE_NO_FRAME = (*_RANKS, *_PERCENTILES, "ROW_NUMBER")
_WHOLE_PARTITION = (FrameBound(Edge.PRECEDING), FrameBound(Edge.FOLLOWING))


def sort_key(ordered: Node, value: Expr) -> SortKey:
    if not is_orderable(value.type):
        raise error(f"ORDER BY does not support expressions of type {value.type}", ordered)
    return SortKey(value, ordered.args.get("desc", False), ordered.args.get("nulls_first", True))


def block_with_windows(windows: Iterable[Node]) -> Block:
    block = Block()
    for window in windows:
        if window.alias.lower() in block.named_windows:
            raise error(f"Duplicate window alias {window.alias}", window)
        block.named_windows[window.alias.lower()] = _clauses(window, block)
    return block


def _clauses(window: Node, block: Block) -> dict[str, Any]:
    """A window's own clauses, with those of the window that it names."""
    if not window.name:
        return window.args
    base = block.named_windows.get(window.name.lower())
    if base is None:
        raise error(f"Unrecognized window alias {window.name}", window)
    own = window.args
    if own.get("partition"):
        raise error("A window that references another cannot have a PARTITION BY", window)
    if own.get("order") and (base.get("order") or base.get("unit")):
        raise error("The referenced window already has an ORDER BY or a window frame", window)
    if own.get("unit") and base.get("unit"):
        raise error("The referenced window already has a window frame", window)
    return base | own


def bind_over(function: AggregateCall, window: Node, scope: Scope) -> WindowCall:
    assert scope.block is not None
    clauses, name = _clauses(window, scope.block), function.name
    partition = tuple(_partition_key(key, scope) for key in clauses.get("partition", ()))
    ordered = clauses["order"].expressions if "order" in clauses else ()
    order = tuple(sort_key(key, scope.bind(key.this)) for key in ordered)
    frame = _frame(clauses, order, scope) if "unit" in clauses else None
    if name in _NEED_ORDER and not order:
        raise QueryError(f"Window ORDER BY is required for analytic function {name.lower()}")
    if name in _PERCENTILES and order:
        raise QueryError(f"Window ORDER BY is not allowed for analytic function {name.lower()}")
    if name in _TAKE_NO_FRAME and frame:
        raise QueryError(
            f"Window framing clause is not allowed for analytic function {name.lower()}"
        )
    if function.distinct and order:
        raise QueryError("Window ORDER BY is not allowed if DISTINCT is specified")
    if function.distinct and frame and (frame.start, frame.end) != _WHOLE_PARTITION:
        raise QueryError("Window framing clause is not allowed if DISTINCT is specified")
    return WindowCall(function.type, function, partition, order, frame)


def _partition_key(node: Node, scope: Scope) -> Expr:
    key = scope.bind(node)
    if not is_groupable(key.type) or key.type.kind is Kind.FLOAT64:
        raise error(f"Partitioning by expressions of type {key.type} is not allowed", node)
    return key


def _frame(clauses: dict[str, Any], order: tuple[SortKey, ...], scope: Scope) -> Frame:
    rows, first, last = clauses["unit"] == "ROWS", clauses["start"], clauses["end"]
    offset_type = INT64
    if not rows and (first.args.get("offset") or last.args.get("offset")):
        if len(order) != 1:
            raise error(
                "A RANGE-based window with OFFSET PRECEDING or OFFSET FOLLOWING boundaries must "
                "have exactly one ORDER BY key",
                first,
            )
        offset_type = order[0].expr.type.logical()
        if offset_type.kind not in (Kind.INT64, Kind.FLOAT64, Kind.NUMERIC):
            raise error(
                "ORDER BY key must be numeric in a RANGE-based window with OFFSET PRECEDING or "
                f"OFFSET FOLLOWING boundaries, but has type {offset_type}",
                first,
            )
    start, end = _bound(first, offset_type, scope), _bound(last, offset_type, scope)
    if start == FrameBound(Edge.FOLLOWING):
        raise error("Starting window frame boundary cannot be UNBOUNDED FOLLOWING", first)
    if end == FrameBound(Edge.PRECEDING):
        raise error("Ending window frame boundary cannot be UNBOUNDED PRECEDING", last)
    if list(Edge).index(start.edge) > list(Edge).index(end.edge):
        raise error(f"A window frame cannot start at {start.edge} and end at {end.edge}", last)
    return Frame(rows, start, end)


def _bound(node: Node, type_: Type, scope: Scope) -> FrameBound:
    if not node.args.get("offset"):
        return FrameBound(node.this)
    offset = literal_in(scope.bind_as(node.args["offset"], type_, "Window framing expression"))
    if offset is None:
        raise error("Window framing expression must be a literal or parameter", node)
    if offset.value is None or not offset.value >= 0:
        raise error("Window frame offset for PRECEDING or FOLLOWING must be non-negative", node)
    return FrameBound(node.this, offset)
