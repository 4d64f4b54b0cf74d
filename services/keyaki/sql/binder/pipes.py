"""Pipe operators. Each takes a table with its aliases, and gives the next."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlglot import exp

from keyaki.sql.binder.grouping import Grouping, item_at
from keyaki.sql.binder.items import Item, bind_items
from keyaki.sql.binder.names import Named, Names, Table, under_own_names
from keyaki.sql.binder.scalars import split_alias
from keyaki.sql.binder.scope import Block, Scope, error
from keyaki.sql.binder.select import bind_ordering, filtered, finished, project, windowed
from keyaki.sql.binder.set_operations import combine
from keyaki.sql.binder.tables import apply_table_operator, bind_join
from keyaki.sql.binder.trees import extend, typed
from keyaki.sql.binder.windows import block_with_windows, sort_key
from keyaki.sql.expressions import Column, Expr, SortKey
from keyaki.sql.relations import Limit, Relation, Sort
from keyaki.sql.syntax import nodes
from keyaki.sql.syntax.nodes import Node


def apply_pipe(node: Node, table: Table, outer: Scope) -> Table:
    """Also serves the ORDER BY and LIMIT of a query that is not a plain SELECT."""
    if isinstance(node, exp.Join):
        return bind_join(node, table, outer)
    if isinstance(node, nodes.SetOperation):
        return combine(node, [finished(table), *map(outer.query, node.expressions)])
    if isinstance(node, nodes.Pivot | nodes.Unpivot | nodes.Sample):
        return apply_table_operator(node, table, outer)
    if isinstance(node, exp.Limit):
        offset = outer.count(node.args["offset"], "OFFSET") if node.args["offset"] else 0
        return Table(
            Limit(table.relation, outer.count(node.expression, "LIMIT"), offset), table.names
        )
    word = node.name if isinstance(node, nodes.Pipe) else node.key.upper()
    block = block_with_windows(node.args.get("windows", ()))
    scope = outer.over(table.names, block).within(f"pipe {word}", windows=True)
    return _PIPES[word](node, table, scope, block)


def _select(node: Node, table: Table, scope: Scope, block: Block) -> Table:
    items = bind_items(node.expressions, scope)
    return project(node, windowed(table.relation, block), items, [], block)


def _where(node: Node, table: Table, scope: Scope, block: Block) -> Table:
    condition = scope.predicate(node.this)
    return Table(filtered(windowed(table.relation, block), condition, block), table.names)


def _visible(names: Names, node: Node) -> list[Item]:
    return [Item(column.name, column.value, node) for column in names.star()]


def _order(node: Node, table: Table, scope: Scope, block: Block) -> Table:
    scope = scope.within("ORDER BY clause", windows=True)
    keys = tuple(key for key, _ in bind_ordering(node, _visible(table.names, node), scope))
    rows = block.draw(windowed(table.relation, block), (key.expr for key in keys))
    return Table(Sort(rows, keys), table.names)


def _computed(
    rows: Relation, items: Sequence[Item], block: Block
) -> tuple[Relation, tuple[Named, ...]]:
    columns = [(Column.new(item.name, item.value.type), typed(item.value)) for item in items]
    rows = block.draw(windowed(rows, block), (item.value for item in items))
    return extend(rows, columns), under_own_names(column for column, _ in columns)


def _extend(node: Node, table: Table, scope: Scope, block: Block) -> Table:
    items = bind_items(node.expressions, scope)
    for item in items:
        if item.name.lower() in table.names.ranges:
            raise error(f"Duplicate alias {item.name}: a table has that name", item.node)
    rows, added = _computed(table.relation, items, block)
    return Table(rows, table.names.beside(Names(added)))


def _targets(node: Node, listed: Sequence[tuple[str, Node]], names: Names) -> list[str]:
    """Checks the columns that SET, DROP or RENAME names."""
    keys: dict[str, None] = {}
    present = Counter(column.name.lower() for column in names.star())
    for name, item in listed:
        matches = present[name.lower()]
        if name.lower() in keys:
            raise error(f"Duplicate column name in pipe {node.name}: {name}", item)
        if not matches:
            raise error(f"Column name in pipe {node.name} not found in input table: {name}", item)
        if matches > 1 and node.name != "DROP":
            raise error(
                f"Column name in pipe {node.name} exists more than once in input table: {name}",
                item,
            )
        keys[name.lower()] = None
    return list(keys)


def _changed(names: Names, changes: dict[str, Named | None]) -> Names:
    """Aliases of tables still reach the old columns, unless a changed column has their name."""
    columns = (changes.get(column.name.lower(), column) for column in names.star())
    ranges = {alias: found for alias, found in names.ranges.items() if alias not in changes}
    return Names(tuple(filter(None, columns)), ranges, names.pseudo_columns)


def _set(node: Node, table: Table, scope: Scope, block: Block) -> Table:
    keys = _targets(node, [(item.alias, item) for item in node.expressions], table.names)
    rows, columns = _computed(table.relation, bind_items(node.expressions, scope), block)
    return Table(rows, _changed(table.names, dict(zip(keys, columns, strict=True))))


def _drop(node: Node, table: Table, scope: Scope, block: Block) -> Table:
    keys = _targets(node, [(item.name, item) for item in node.expressions], table.names)
    names = _changed(table.names, dict.fromkeys(keys))
    if not names.columns:
        raise error("Pipe DROP dropped all columns in the input table", node)
    return Table(table.relation, names)


def _rename(node: Node, table: Table, scope: Scope, block: Block) -> Table:
    keys = _targets(node, [(item.this.name, item) for item in node.expressions], table.names)
    pairs = zip(keys, node.expressions, strict=True)
    renamed: dict[str, Named | None] = {
        k: Named(n.alias, table.names.by_name[k][0]) for k, n in pairs
    }
    return Table(table.relation, _changed(table.names, renamed))


def _as(node: Node, table: Table, scope: Scope, block: Block) -> Table:
    return table.aliased(node.expressions[0].name)


def _distinct(node: Node, table: Table, scope: Scope, block: Block) -> Table:
    grouping = Grouping(table.relation)

    def grouped(found: Names) -> tuple[Named, ...]:
        keys = ((column, grouping.keys.get(column.value)) for column in found.columns)
        return tuple(replace(column, value=key) for column, key in keys if key)

    for column in table.names.columns:
        grouping.add_key(column.value, node)
    ranges: dict[str, Names | Expr] = {}
    for alias, found in table.names.ranges.items():
        if kept := Names(grouped(found)) if isinstance(found, Names) else grouping.keys.get(found):
            ranges[alias] = kept
    return Table(grouping.aggregate(table.relation, block), Names(grouped(table.names), ranges))


def _unordered(node: Node) -> Node:
    inner: Node = node.this if isinstance(node, exp.Ordered) else node
    return inner


def _aggregate(node: Node, table: Table, scope: Scope, block: Block) -> Table:
    grouping, listed = Grouping(table.relation), node.args.get("group", [])
    keys: list[Item] = []
    order: list[SortKey] = []

    def key(part: Node) -> Column:
        name, inner = split_alias(part)
        if isinstance(inner, exp.Rollup | exp.Cube | exp.GroupingSets):
            raise error("ROLLUP, CUBE and GROUPING SETS cannot have an alias", part)
        item = item_at(inner, _visible(table.names, inner), "GROUP BY")
        value = item.value if item else scope.within("GROUP BY").bind(inner)
        column = grouping.add_key(value, part)
        is_plain = part.parent is node or isinstance(part.parent, exp.Ordered)
        if is_plain or all(other.value != column for other in keys):
            keys.append(Item(name or (item.name if item else ""), column, part))
        if isinstance(part.parent, exp.Ordered):
            order.append(sort_key(part.parent, column))
        elif node.args["ordered"]:
            order.append(sort_key(part, column))
        return column

    grouping.add_elements([_unordered(element) for element in listed], key)
    scope = scope.within("pipe AGGREGATE", aggregates=True)
    bound = [(item, bind_items([_unordered(item)], scope)) for item in node.expressions]
    if not keys and not bound:
        raise error(
            "Pipe AGGREGATE cannot have both an empty aggregate list and an empty GROUP BY", node
        )
    rows = grouping.aggregate(table.relation, block)
    items = []
    for written, expanded in bound:
        for item in expanded:
            if not block.has_aggregate(item.value):
                raise error("Pipe AGGREGATE cannot include non-aggregate expressions", item.node)
            items.append(
                replace(item, value=grouping.lift(item.value, item.node, "AGGREGATE list"))
            )
            if isinstance(written, exp.Ordered):
                order.append(sort_key(written, items[-1].value))
    rows, columns = _computed(rows, [*keys, *items], block)
    return Table(Sort(rows, tuple(order)) if order else rows, Names(columns))


_PIPES: dict[str, Callable[[Node, Table, Scope, Block], Table]] = {
    "SELECT": _select,
    "WHERE": _where,
    "ORDER": _order,
    "EXTEND": _extend,
    "SET": _set,
    "DROP": _drop,
    "RENAME": _rename,
    "AS": _as,
    "DISTINCT": _distinct,
    "AGGREGATE": _aggregate,
}
