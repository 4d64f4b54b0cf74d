"""Numbers the values of bound trees, so that two which get one number are sure to be equal.

Names, projections, WITH queries, and the order of conditions and of inner joins make no difference.
Any other node must be written alike, over rows that are alike.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

from keyaki import functions
from keyaki.algebra.expressions import Call, Column, Expr, GetField, Keyword, Lambda, Let, Literal
from keyaki.algebra.relations import Filter, Join, JoinKind, Project, Relation, Scan, Shared
from keyaki.algebra.trees import conjuncts
from keyaki.base.pacing import checkpoint
from keyaki.plan.nodes import ConstantRows
from keyaki.types import Type

Term = int

_MAX_STEPS = 20_000  # A WITH query is visited once for each use, so they can be exponential.
_INPUTS = ("input", "left", "right", "branches", "base", "step")
_SYMMETRIC = ("$eq", "$ne")


class Incomparable(Exception):
    """A tree is too large, is volatile, or has columns from outside itself."""


class Product(NamedTuple):
    """The product of the sources, where all the conditions hold."""

    sources: frozenset[Term]
    conditions: tuple[Term, ...] = ()


class Terms:
    """The numbers that all the trees of one comparison share."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, Term] = {}
        self._scalars: dict[Term, tuple[Expr, list[Term]]] = {}
        self._steps = 0

    def number(self, description: Hashable) -> Term:
        self._step()
        return self._numbers.setdefault(description, len(self._numbers))

    def scalar(self, description: Hashable, expr: Expr, operands: list[Term]) -> Term:
        """A term that `express` can compute from its operands."""
        term = self.number(description)
        self._scalars.setdefault(term, (expr, operands))
        return term

    def express(self, term: Term, known: Mapping[Term, Column]) -> Expr | None:
        """The value, computed from nothing but the known ones."""
        self._step()
        if term in known or term not in self._scalars:
            return known.get(term)
        expr, operands = self._scalars[term]
        found = [self.express(operand, known) for operand in operands]
        values = filter(None, found)
        return expr.map(lambda _: next(values)) if all(found) else None

    def _step(self) -> None:
        checkpoint()
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise Incomparable


class Tree:
    """One tree's terms. `rows` comes first, as it gives the columns theirs."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._columns: dict[Column, Term] = {}
        self._seen: Counter[Hashable] = Counter()

    def rows(self, node: Relation) -> Product:
        match node:
            case Scan():
                source = self._another(("scan", node.snapshot.stamp))
                for column, physical in zip(node.output, node.physical, strict=True):
                    self._columns[column] = self._terms.number((source, physical))
                return Product(frozenset({source}))
            case Project():
                rows = self.rows(node.input)
                self._columns.update([(column, self.term(expr)) for column, expr in node.items])
                return rows
            case Shared():
                rows = self.rows(node.body)
                self._columns.update(zip(node.output, self._of(node.body), strict=True))
                return rows
            case Filter() | Join(kind=JoinKind.INNER):
                inputs = [self.rows(below) for below in node.inputs]
                earlier = (condition for rows in inputs for condition in rows.conditions)
                sources = frozenset(source for rows in inputs for source in rows.sources)
                return Product(sources, (*earlier, *map(self.term, conjuncts(node.condition))))
            case ConstantRows():
                raise Incomparable
        return Product(frozenset({self._opaque(node)}))

    def term(self, expr: Expr) -> Term:
        match expr:
            case Column() if expr in self._columns:
                return self._columns[expr]
            case Column():
                raise Incomparable
            case Literal() | Keyword():
                return self._terms.scalar(expr, expr, [])
            case Call():
                if functions.is_volatile(expr.name):
                    raise Incomparable
                args = [self.term(arg) for arg in expr.args]
                ordered = sorted(args) if expr.name in _SYMMETRIC else args
                return self._terms.scalar((expr.name, expr.type, expr.safe, *ordered), expr, args)
            case GetField():
                struct = self.term(expr.struct)
                return self._terms.scalar((GetField, expr.key, struct), expr, [struct])
        # What a subquery or a lambda defines is its own, so it does not count for the next one.
        outside = self._seen.copy()
        if isinstance(expr, Lambda | Let):
            self._define(expr.parameters if isinstance(expr, Lambda) else (expr.variable,))
        term = self._terms.number(self._members(expr))
        self._seen = outside
        return term

    def _opaque(self, node: Relation) -> Term:
        """Even the columns that it passes on become new ones: it may fill them with NULLs."""
        inputs = tuple(map(self._whole, node.inputs))
        passed = {column for below in node.inputs for column in below.columns}
        self._define(tuple(column for column in node.columns if column not in passed))
        members = self._members(node, skipped=_INPUTS)
        source = self._another((inputs, members))
        for place, column in enumerate(node.columns):
            self._columns[column] = self._terms.number((source, place))
        return source

    def _whole(self, node: Relation) -> Hashable:
        rows = self.rows(node)
        return rows.sources, frozenset(rows.conditions), self._of(node)

    def _members(self, value: Any, skipped: tuple[str, ...] = ()) -> Hashable:
        names = (field.name for field in fields(value) if field.name not in skipped)
        return type(value), *(self._member(getattr(value, name)) for name in names)

    def _member(self, value: Any) -> Hashable:
        match value:
            case Expr():
                return Expr, self.term(value)
            case Relation():
                return self._whole(value)
            case tuple():
                return tuple(map(self._member, value))
        return self._members(value) if is_dataclass(value) and type(value) is not Type else value

    def _of(self, node: Relation) -> tuple[Term, ...]:
        return tuple(map(self.term, node.columns))

    def _define(self, columns: tuple[Column, ...]) -> None:
        self._columns.update((column, self._another(column.type)) for column in columns)

    def _another(self, description: Hashable) -> Term:
        """Two scans of one table are different sources."""
        self._seen[description] += 1
        return self._terms.number(("another", description, self._seen[description]))
