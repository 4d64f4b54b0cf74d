"""Puts a view's stored rows in the place of each aggregate or projection that follows from them.

    view:   SELECT day, name, COUNT(*), AVG(x) FROM e GROUP BY day, name
    query:  SELECT name, SUM(x) FROM e WHERE day > '2025-01-01' GROUP BY name

filters the view's groups by `day`, and merges the sums that its AVG is made of.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from keyaki.algebra.build import filtered, passed
from keyaki.algebra.expressions import AggregateCall, Column, Expr
from keyaki.algebra.limits import bounded_recursion
from keyaki.algebra.relations import Aggregate, Project, Query, Relation, Shared
from keyaki.algebra.trees import map_below
from keyaki.plan.phases import Phases
from keyaki.plan.prepare import Plan, prepare
from keyaki.plan.views.runs import PartRuns
from keyaki.plan.views.terms import Incomparable, Product, Term, Terms, Tree
from keyaki.types import Kind

_UNMOVED_BY_REPEATS = ("MIN", "MAX")


@bounded_recursion()
def plan_with_views(query: Query, offered: Sequence[PartRuns]) -> tuple[Plan, set[PartRuns]] | None:
    """A plan, and what it uses of the offer. Of several that fit, it takes the fewest rows."""
    terms, used = Terms(), set[PartRuns]()
    bodies: dict[Relation, Relation] = {}
    has_rows = any(isinstance(view.part.body, Project) for view in offered)

    def visit(node: Relation) -> Relation:
        if isinstance(node, Shared):
            if node.body not in bodies:
                bodies[node.body] = visit(node.body)
            return replace(node, body=bodies[node.body])
        if type(node) is Aggregate or (has_rows and type(node) is Project):
            with suppress(Incomparable):
                wanted = _Described.of(node, terms)
                for view, kept in described:
                    if (found := _derived(wanted, kept, view, terms)) is not None:
                        used.add(view)
                        return found
        return map_below(node, visit)

    described = []
    for view in sorted(offered, key=_stored_rows):
        with suppress(Incomparable):
            described.append((view, _Described.of(view.part.body, terms)))
    query = replace(query, relation=visit(query.relation))
    return (prepare(query), used) if used else None


def _stored_rows(view: PartRuns) -> int:
    return sum(shard.rows for run in view.stored.runs for shard in run.shards)


@dataclass(frozen=True)
class _Described:
    node: Aggregate | Project
    tree: Tree
    rows: Product
    keys: list[Term]

    @staticmethod
    def of(node: Aggregate | Project, terms: Terms) -> "_Described":
        tree = Tree(terms)
        rows = tree.rows(node.input)
        keys = node.keys if isinstance(node, Aggregate) else ()
        return _Described(node, tree, rows, [tree.term(key) for _, key in keys])


def _derived(wanted: _Described, kept: _Described, view: PartRuns, terms: Terms) -> Relation | None:
    """The wanted node's rows and columns, from the kept one's."""
    if wanted.rows.sources != kept.rows.sources:
        return None
    if not set(kept.rows.conditions) <= set(wanted.rows.conditions) or not view.whole.runs:
        return None
    further = [term for term in wanted.rows.conditions if term not in kept.rows.conditions]
    stored = view.rows(view.whole)
    columns = dict(zip(map(kept.tree.term, kept.node.expressions), stored.columns, strict=True))
    # A group's key stands for values that are equal, and -0.0 can still be told from 0.0.
    keys = (key for key in kept.keys if not columns[key].type.contains(Kind.FLOAT64, Kind.INTERVAL))
    exact = columns if isinstance(kept.node, Project) else {key: columns[key] for key in keys}
    conditions = [terms.express(term, exact) for term in further]
    if not all(conditions):
        return None
    rows = filtered(stored, filter(None, conditions))
    if isinstance(kept.node, Project):
        return _over_rows(wanted, rows, columns, terms)
    # With no keys, its one row is there even if no other is.
    if not isinstance(wanted.node, Aggregate) or (not kept.keys and (further or wanted.keys)):
        return None
    values = [columns.get(term) or terms.express(term, exact) for term in wanted.keys]
    if not all(values):
        return None
    named = tuple(zip((c for c, _ in wanted.node.keys), filter(None, values), strict=True))
    regrouped = replace(wanted.node, input=rows, keys=named)
    is_same = set(wanted.keys) == set(kept.keys) and view.whole.is_merged
    if is_same and (found := _as_grouped(regrouped, wanted.tree, columns)) is not None:
        return found
    return _rolled_up(regrouped, wanted.tree, columns, terms, exact if kept.keys else None)


def _over_rows(
    wanted: _Described, rows: Relation, columns: Mapping[Term, Column], terms: Terms
) -> Relation | None:
    is_possible = True

    def expressed(expr: Expr) -> Expr:
        nonlocal is_possible
        if isinstance(expr, AggregateCall):
            return expr.map(expressed)
        found = terms.express(wanted.tree.term(expr), columns)
        is_possible &= found is not None
        return found or expr

    node = replace(wanted.node.map_expressions(expressed), input=rows)
    return node if is_possible else None


def _as_grouped(node: Aggregate, tree: Tree, columns: Mapping[Term, Column]) -> Relation | None:
    """`node` has the wanted keys over the view's groups, and its calls as they were."""
    if (phases := Phases.of(node.aggregates)) is None:
        return None
    parts = [(own, columns.get(tree.term(part))) for own, part in phases.partials]
    found = [(own, column) for own, column in parts if column]
    if len(found) < len(parts):
        return None
    return phases.finish(Project(node.input, (*node.keys, *found)), tuple(c for c, _ in node.keys))


def _rolled_up(
    node: Aggregate,
    tree: Tree,
    columns: Mapping[Term, Column],
    terms: Terms,
    exact_keys: Mapping[Term, Column] | None,
) -> Relation | None:
    """As `_as_grouped`, where several of the view's groups may make one."""
    parts: list[tuple[Column, Expr]] = []
    merges: list[tuple[Column, AggregateCall]] = []
    finals: list[tuple[Column, Expr]] = []
    for column, call in node.aggregates:
        phases = Phases.of(((column, call),))
        partials = phases.partials if phases else ()
        found = [columns.get(tree.term(part)) for _, part in partials]
        if phases and all(found):
            parts += zip((own for own, _ in partials), filter(None, found), strict=True)
            merges += phases.merges
            finals += phases.finals
            continue
        if exact_keys is None or not (call.distinct or call.name in _UNMOVED_BY_REPEATS):
            return None
        args: dict[Expr, Expr] = {}
        for arg in call.children:
            same = columns.get(tree.term(arg)) if call.distinct and arg in call.args else None
            if (value := same or terms.express(tree.term(arg), exact_keys)) is None:
                return None
            args[arg] = value
        merges.append((column, call.map(args.__getitem__)))
        finals.append((column, column))
    rows = Project(node.input, (*passed(node.input.columns), *parts))
    merged = replace(node, input=rows, aggregates=tuple(merges))
    return Project(merged, (*passed(column for column, _ in node.keys), *finals))
