"""Computes as columns, below a window or an aggregate, the operands that cannot stand in it.

A window's keys must be the very values that a shuffle hashes, and DuckDB refuses a key that may
raise an error. It also cannot copy a subquery, as an ordered aggregate needs to.
"""

from keyaki.plan.build import bottom_up, extended, only
from keyaki.plan.inspect import has_subquery
from keyaki.sql.expressions import Expr, Literal, WindowCall
from keyaki.sql.relations import Aggregate, Relation, Window


def name_operands(relation: Relation) -> Relation:
    return bottom_up(relation, _rule)


def _rule(node: Relation) -> Relation:
    if not isinstance(node, Window | Aggregate):
        return node
    calls = [call for _, call in (node.calls if isinstance(node, Window) else node.aggregates)]
    operands = [child for call in calls for child in call.children if has_subquery(child)]
    for call in calls:
        if isinstance(call, WindowCall):
            keys = (*call.partition_by, *(key.expr for key in call.order_by))
            operands += [key for key in keys if not isinstance(key, Literal)]
    if not operands:
        return node
    rows, columns = extended(node.input, operands)
    names: dict[Expr, Expr] = dict(zip(operands, columns, strict=True))

    def named(expr: Expr) -> Expr:
        return expr.map(lambda child: names.get(child, child)) if expr in calls else expr

    return only(node.map_inputs(lambda _: rows).map_expressions(named), node.columns)
