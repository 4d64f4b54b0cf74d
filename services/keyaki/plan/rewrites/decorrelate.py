"""Turns subqueries over tables into joins, which can be distributed.

    WHERE EXISTS (SELECT * FROM b WHERE b.k = a.k AND b.x > a.x)   ->   a SEMI JOIN b ON ...
    (SELECT MAX(x) FROM b WHERE b.k = a.k)   ->   a LEFT JOIN (SELECT k, MAX(x) ... GROUP BY k)

Uncorrelated scalars stay, to be run first. So does any correlation that this cannot lift, such as
an inequality under an aggregate: DuckDB then runs the subquery over broadcast copies of its tables.
"""

from collections.abc import Callable
from dataclasses import replace

from keyaki.core.types import BOOL, INT64
from keyaki.plan import build
from keyaki.plan.build import all_of, bottom_up, call, case, filtered, integer, null, only, passed
from keyaki.plan.inspect import (
    can_replicate,
    columns_of,
    conjuncts,
    has_subquery,
    has_volatile,
    is_volatile,
    key_pair,
    outer_columns,
    reads_tables,
    split_guarded,
)
from keyaki.plan.nodes import Reuse, Top
from keyaki.plan.rewrites.listify_subqueries import TOO_MANY_ROWS
from keyaki.sql.expressions import FALSE, TRUE, Call, Column, Expr, Subquery, SubqueryKind
from keyaki.sql.relations import (
    Aggregate,
    Filter,
    Join,
    JoinKind,
    Project,
    Relation,
    Unary,
    Unnest,
)

Rewrite = Callable[[Relation], Relation]


def decorrelate(relation: Relation, rewrite: Rewrite) -> Relation:
    """`rewrite` is given the relations that become queries of their own."""

    def rule(node: Relation) -> Relation:
        if not has_subquery(*node.expressions):
            return node
        # The binder may use one subquery twice, as for an alias in HAVING.
        node = build.map_subqueries(node, lambda s: replace(s, relation=build.clone(s.relation)))
        if isinstance(node, Join) and node.kind is JoinKind.INNER:
            node = Filter(replace(node, condition=TRUE), node.condition)
        if isinstance(node, Filter):
            return only(_filter(node, rewrite), node.columns)
        if isinstance(node, Unary) and not (isinstance(node, Unnest) and node.condition != TRUE):
            return only(_attach(node, rewrite), node.columns)
        return node

    return bottom_up(relation, rule)


def _filter(node: Filter, rewrite: Rewrite) -> Relation:
    plain, others = split_guarded(conjuncts(node.condition), lambda c: not has_subquery(c))
    rows = filtered(node.input, plain)
    for condition in others:
        rows = _semi_join(rows, condition) or _attach(Filter(rows, condition), rewrite)
    return rows


def _semi_join(rows: Relation, condition: Expr) -> Relation | None:
    match condition:
        case Subquery(kind=SubqueryKind.EXISTS | SubqueryKind.IN):
            kind, subquery = JoinKind.SEMI, condition
        case Call(name="$not", args=(Subquery(kind=SubqueryKind.EXISTS) as subquery,)):
            kind = JoinKind.ANTI
        case _:
            return None  # NOT IN is no anti join: one NULL anywhere changes every answer.
    if not _is_liftable(subquery, rows):
        return None
    if subquery.operand is None:
        lifted = (
            _lift(_for_existence(subquery.relation)) if outer_columns(subquery.relation) else None
        )
    elif has_subquery(subquery.operand) or is_volatile(subquery.operand):
        return None
    elif lifted := _lift(subquery.relation):
        lifted[1].append(call("$eq", subquery.operand, subquery.relation.columns[0]))
    return lifted and Join(kind, rows, lifted[0], all_of(lifted[1]))


def _is_liftable(subquery: Subquery, rows: Relation) -> bool:
    outer = outer_columns(subquery.relation)
    runs_per_row = bool(outer) and has_volatile(subquery.relation)
    return reads_tables(subquery.relation) and outer <= set(rows.columns) and not runs_per_row


def _for_existence(relation: Relation) -> Relation:
    """Without the steps that cannot change whether there is a row."""
    is_grouping = type(relation) is Aggregate and bool(relation.keys)
    keeps_first = isinstance(relation, Top) and relation.count != 0 and relation.offset == 0
    if isinstance(relation, Project) or is_grouping or keeps_first:
        return _for_existence(relation.inputs[0])
    return relation


def _lift(node: Relation) -> tuple[Relation, list[Expr]] | None:
    """An uncorrelated relation, and the conditions that select one outer row's part of it."""
    outer = outer_columns(node)
    if not outer:
        return node, []
    if type(node) is Aggregate and node.keys:
        return _grouped_by_correlation(node)
    correlated: list[Expr] = []
    if isinstance(node, Filter) or (isinstance(node, Join) and node.kind is JoinKind.INNER):
        parts = conjuncts(node.condition)
        local, correlated = split_guarded(parts, lambda c: columns_of(c).isdisjoint(outer))
        node = replace(node, condition=all_of(local))
    elif columns_of(*node.expressions) & outer or not _lets_filters_rise(node):
        return None
    inputs = [_lift(below) for below in node.inputs]
    lifted = [pair for pair in inputs if pair is not None]
    if len(lifted) < len(inputs) or has_subquery(*correlated):
        return None
    conditions = [condition for _, found in lifted for condition in found] + correlated
    relations = iter(relation for relation, _ in lifted)
    node = node.map_inputs(lambda _: next(relations))
    if isinstance(node, Project):
        needed = columns_of(*conditions)
        carried = passed(column for column in node.input.columns if column in needed)
        node = replace(node, items=tuple(dict((*node.items, *carried)).items()))
    return node, conditions


def _lets_filters_rise(node: Relation) -> bool:
    if isinstance(node, Join):
        return can_replicate(node.kind)[1] and not outer_columns(node.right)
    return isinstance(node, Project | Unnest)


def _grouped_by_correlation(node: Aggregate) -> tuple[Aggregate, list[Expr]] | None:
    """The aggregate for all outer rows at once, and the equalities that find each one's groups."""
    outer = set(outer_columns(node))
    if columns_of(*node.expressions) & outer or (lifted := _lift(node.input)) is None:
        return None
    rows, conditions = lifted
    keys, matches = list(node.keys), list[Expr]()
    for condition in conditions:
        if pair := key_pair(condition, outer, set(rows.columns)):
            keys.append((Column.new("key", pair.right.type), pair.right))
            matches.append(Call(BOOL, pair.operator, (pair.left, keys[-1][0])))
        elif columns_of(condition) <= outer:
            matches.append(condition)
        else:
            return None
    if len(keys) == len(node.keys):
        return None
    return Aggregate(rows, tuple(keys), node.aggregates), matches


def _attach(node: Unary, rewrite: Rewrite) -> Relation:
    """Joins what the node's subqueries need to its input, and reads their values from there."""
    rows = node.input

    def value_of(subquery: Subquery) -> Expr:
        nonlocal rows
        if not _is_liftable(subquery, rows):
            return subquery
        is_correlated = bool(outer_columns(subquery.relation))
        if subquery.kind is SubqueryKind.IN:
            found = _membership(rows, subquery, rewrite)
        elif subquery.kind is SubqueryKind.EXISTS and is_correlated:
            found = _existence(rows, subquery.relation)
        else:
            found = _scalar(rows, subquery.relation) if is_correlated else None
        rows, value = found or (rows, subquery)
        return value

    rewritten = build.map_subqueries(node, value_of)
    return replace(rewritten, input=rows)


def _scalar(rows: Relation, relation: Relation) -> tuple[Relation, Expr] | None:
    value: Expr = relation.columns[0]
    top = relation
    while isinstance(top, Project):
        value, top = build.substitute(value, dict(top.items)), top.input
    if type(top) is not Aggregate or top.keys:
        first, count = Column.new("first", value.type), Column.new("count", INT64)
        column = relation.columns[0]
        calls = (build.aggregate_call("ANY_VALUE", column), build.aggregate_call("COUNT"))
        top = Aggregate(relation, (), ((first, calls[0]), (count, calls[1])))
        value = case(call("$gt", count, integer(1)), build.error(TOO_MANY_ROWS, value.type), first)
    if (grouped := _grouped_by_correlation(top)) is None:
        return None
    mended = {column: build.or_value_over_no_rows(a, column) for column, a in top.aggregates}
    return Join(JoinKind.LEFT, rows, grouped[0], all_of(grouped[1])), build.substitute(
        value, mended
    )


def _existence(rows: Relation, relation: Relation) -> tuple[Relation, Expr] | None:
    count = Column.new("count", INT64)
    counted = Aggregate(_for_existence(relation), (), ((count, build.aggregate_call("COUNT")),))
    found = _scalar(rows, counted)
    return found and (found[0], call("$gt", found[1], integer(0)))


def _membership(
    rows: Relation, subquery: Subquery, rewrite: Rewrite
) -> tuple[Relation, Expr] | None:
    """IN where its value is used. Whether the set is empty or has a NULL is asked of all of it."""
    assert subquery.operand is not None
    (column,) = subquery.relation.columns
    if outer_columns(subquery.relation) or column.type.members or is_volatile(subquery.operand):
        return None
    if has_subquery(subquery.operand):
        return None
    member = build.fresh(column)
    members = rewrite(Aggregate(subquery.relation, ((member, column),)))
    match, any_member = build.fresh(member), build.fresh(member)
    is_null = call("$is_null", any_member)
    has_null = Column.new("has_null", BOOL)  # NULL itself when the set is empty.
    summary = ((has_null, build.aggregate_call("LOGICAL_OR", is_null)),)
    summarized = Aggregate(Reuse((any_member,), members, (member,)), (), summary)
    equal = call("$eq", subquery.operand, match)
    joined = Join(JoinKind.LEFT, rows, Reuse((match,), members, (member,)), equal)
    unknown = call("$or", has_null, call("$is_null", subquery.operand))
    absent = case(call("$is_null", has_null), FALSE, case(unknown, null(BOOL), FALSE))
    return Join(JoinKind.INNER, joined, summarized), case(call("$is_null", match), absent, TRUE)
