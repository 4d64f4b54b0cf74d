"""UPDATE, DELETE and MERGE as relational trees. Nothing here runs anything.

All three are a `Mutation`: clauses, of which the first that applies to a row acts on it. A row of
the target is known by its shard's key and its place in that shard.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from keyaki.core.stages import ROW_NUMBER, SHARD_KEY
from keyaki.core.tables import Field, Shard, Snapshot
from keyaki.core.types import BOOL, INT64, STRING
from keyaki.plan.build import (
    aggregate_call,
    all_of,
    any_of,
    call,
    filtered,
    fresh,
    integer,
    null,
    passed,
)
from keyaki.plan.inspect import columns_of, conjuncts, has_subquery, is_volatile, may_fail
from keyaki.root.statements.trees import narrowed, project, union
from keyaki.sql.expressions import FALSE, TRUE, Column, Expr, Literal
from keyaki.sql.functions import coerce
from keyaki.sql.relations import (
    Aggregate,
    Filter,
    Join,
    JoinKind,
    Project,
    Relation,
    Scan,
)
from keyaki.sql.statements import Action, Delete, Match, Merge, MergeClause, Update

_JOINS = {  # By whether unmatched rows of the target, and of the source, have clauses.
    (False, False): JoinKind.INNER,
    (True, False): JoinKind.LEFT,
    (False, True): JoinKind.RIGHT,
    (True, True): JoinKind.FULL,
}


class Mutation:
    def __init__(
        self, statement: Update | Delete | Merge, default: Callable[[Field], Expr]
    ) -> None:
        """`default` gives the value of a column that an INSERT clause leaves out."""
        self._target = statement.target.relation
        self._scan = next(node for node in self._target.walk() if isinstance(node, Scan))
        self._shard, self._row = Column.new("shard", STRING), Column.new("row", INT64)
        self.snapshot = self._scan.snapshot
        self._source = None if isinstance(statement, Delete) else statement.source
        match statement:
            case Merge():
                self._on, self.clauses = statement.on, statement.clauses
            case Update():
                clause = MergeClause(Match.MATCHED, TRUE, Action.UPDATE, statement.assignments)
                self._on, self.clauses = statement.where, (clause,)
            case Delete():
                self._on = statement.where
                self.clauses = (MergeClause(Match.MATCHED, TRUE, Action.DELETE),)
        self._values = {id(clause): self._new_values(clause, default) for clause in self.clauses}
        # A column that no clause sets keeps its narrow NUMERIC type.
        self._types = tuple(
            old.type if all(v[i].type == old.type for v in self._values.values()) else field.type
            for i, (old, field) in enumerate(self._fields())
        )

    def has(self, action: Action) -> bool:
        return any(clause.action is action for clause in self.clauses)

    @property
    def is_row_wise(self) -> bool:
        """Whether each row's fate follows from that row alone, the same each time it is asked."""
        values = (value for values in self._values.values() for value in values)
        return (
            self._source is None
            and not is_volatile(self._on)
            and not has_subquery(self._on, *values)
        )

    def candidates(self) -> Relation:
        """All columns of the rows that might change: the most that has to be read again."""
        return filtered(self._rows_in(self.snapshot.shards), [self._might_change(self.clauses)])

    def counts_by_shard(self) -> Relation:
        """For a row-wise mutation: each shard with rows to change, and how many."""
        count = Column.new("rows", INT64), aggregate_call("COUNT")
        changing = Filter(self._located(self.snapshot), self._on)
        return Aggregate(changing, ((fresh(self._shard), self._shard),), (count,))

    def rewritten(self, shards: Sequence[Shard]) -> Relation:
        """For a row-wise mutation: what becomes of these shards."""
        (clause,) = self.clauses
        rows = self._rows_in(shards)
        if clause.action is Action.DELETE:
            spared = Filter(rows, call("$not", call("$is_true", self._on)))
            return Project(spared, passed(self._scan.columns))
        triples = zip(self._scan.columns, self._values[id(clause)], self._types, strict=True)
        return project(
            rows,
            [
                old if new == old else call("IF", self._on, coerce(new, type_), coerce(old, type_))
                for old, new, type_ in triples
            ],
        )

    def changes(self) -> Relation:
        """A row for each thing to do: shard, place, action, and then the row's new columns."""
        target = self._located(self.snapshot)
        if self._source is None:
            return self._act(Filter(target, self._on), [(TRUE, self.clauses[0])])
        if self._on == FALSE:
            return self._changes_without_matches(target, self._source)
        target = filtered(target, [self._might_change(self.clauses, or_match=True)])
        by_source, by_target = self._when(Match.NOT_MATCHED_BY_SOURCE), self._inserts
        kind = _JOINS[bool(by_source), bool(by_target)]
        if kind is JoinKind.INNER:
            pairs = Filter(Join(kind, target, self._source), self._on)
            return self._act(pairs, [(clause.condition, clause) for clause in self.clauses])
        present = Column.new("present", BOOL)
        source = Project(self._source, (*passed(self._source.columns), (present, TRUE)))
        no_target, no_source = call("$is_null", self._row), call("$is_null", present)
        applies = {
            Match.MATCHED: call("$not", any_of([no_target, no_source])),
            Match.NOT_MATCHED_BY_TARGET: no_target,
            Match.NOT_MATCHED_BY_SOURCE: no_source,
        }
        # IF, and not AND, so that a condition sees only the rows that it is about.
        guarded = [(call("IF", applies[c.when], c.condition, FALSE), c) for c in self.clauses]
        return self._act(Join(kind, target, source, self._on), guarded)

    def merged(self, shards: Sequence[Shard], changes: Snapshot) -> Relation:
        """The rows of these shards that no change names, and the rows that the changes bring."""
        named, brought = Scan.of(changes), Scan.of(changes)
        shard, row = named.columns[:2]
        same = all_of([call("$eq", self._shard, shard), call("$eq", self._row, row)])
        targets = Filter(named, call("$not", call("$is_null", row)))
        spared = Join(JoinKind.ANTI, self._rows_in(shards), targets, same)
        old = [coerce(c, type_) for c, type_ in zip(self._scan.columns, self._types, strict=True)]
        kept = Filter(brought, call("$ne", brought.columns[2], _text(Action.DELETE)))
        new = project(kept, brought.columns[3:])
        return union([project(spared, old), new]) if shards else new

    @property
    def _inserts(self) -> list[MergeClause]:
        return self._when(Match.NOT_MATCHED_BY_TARGET)

    def _when(self, match: Match) -> list[MergeClause]:
        return [clause for clause in self.clauses if clause.when is match]

    def _changes_without_matches(self, target: Relation, source: Relation) -> Relation:
        """ON FALSE replaces a slice of a table, and needs no join."""
        branches = []
        if by_source := self._when(Match.NOT_MATCHED_BY_SOURCE):
            target = filtered(target, [self._might_change(by_source)])
            branches.append(self._act(target, [(c.condition, c) for c in by_source]))
        if self._inserts:
            unplaced = ((self._shard, null(STRING)), (self._row, null(INT64)))
            rows = Project(source, (*passed(source.columns), *unplaced))
            placeless = self._act(rows, [(c.condition, c) for c in self._inserts])
            branches.append(placeless)
        return union(branches) if branches else self._act(Filter(target, FALSE), [])

    def _act(self, rows: Relation, guarded: Sequence[tuple[Expr, MergeClause]]) -> Relation:
        choice = Column.new("clause", INT64)

        def chosen(values: Sequence[Expr], otherwise: Expr) -> Expr:
            if len(set(values)) < 2:
                return values[0] if values else otherwise
            cases = ((call("$eq", choice, integer(i)), value) for i, value in enumerate(values))
            return call("$case", *(part for case in cases for part in case), otherwise)

        if len(guarded) == 1:
            rows = filtered(rows, [guarded[0][0]])
        elif guarded:
            cases = (part for i, (guard, _) in enumerate(guarded) for part in (guard, integer(i)))
            numbered = (*passed(rows.columns), (choice, call("$case", *cases, null(INT64))))
            rows = Filter(Project(rows, numbered), call("$not", call("$is_null", choice)))
        clauses = [clause for _, clause in guarded]
        action = chosen([_text(clause.action) for clause in clauses], null(STRING))
        values = (
            chosen([coerce(self._values[id(c)][i], type_) for c in clauses], null(type_))
            for i, type_ in enumerate(self._types)
        )
        return project(rows, [self._shard, self._row, action, *values])

    def _might_change(self, clauses: Sequence[MergeClause], *, or_match: bool = False) -> Expr:
        """A condition on the target alone that all rows to be changed meet, by which it is pruned.

        With `or_match`, so do the rows whose match keeps a row of the source from being inserted.
        """
        conditions = []
        for clause in clauses:
            if clause.when is Match.NOT_MATCHED_BY_SOURCE:
                conditions.append(self._about_target(clause.condition, self._on == FALSE))
            elif clause.when is Match.MATCHED:
                on = self._about_target(self._on, True)
                conditions.append(all_of([on, self._about_target(clause.condition, False)]))
            elif or_match:
                conditions.append(self._about_target(self._on, True))
        return TRUE if TRUE in conditions else any_of(dict.fromkeys(conditions))

    def _about_target(self, condition: Expr, sees_every_row: bool) -> Expr:
        own, parts = set(self._target.columns), conjuncts(condition)
        kept = [
            p for p in parts if columns_of(p) <= own and not (is_volatile(p) or has_subquery(p))
        ]
        if sees_every_row and len(kept) == len(parts):
            return all_of(kept)
        return all_of(part for part in kept if not may_fail(part))

    def _new_values(self, clause: MergeClause, default: Callable[[Field], Expr]) -> list[Expr]:
        assigned = dict(clause.assignments)
        match clause.action:
            case Action.UPDATE:
                return [assigned.get(column, column) for column in self._scan.columns]
            case Action.INSERT:
                return [assigned.get(column) or default(field) for column, field in self._fields()]
            case Action.DELETE:
                return [null(column.type) for column in self._scan.columns]

    def _fields(self) -> list[tuple[Column, Field]]:
        return list(zip(self._scan.columns, self.snapshot.table.fields, strict=True))

    def _rows_in(self, shards: Sequence[Shard]) -> Relation:
        return self._located(narrowed(self.snapshot, shards))

    def _located(self, snapshot: Snapshot) -> Relation:
        """The target over this snapshot, with each row's shard and place."""
        place = (self._shard, self._row)
        physical = (*self._scan.physical, SHARD_KEY, ROW_NUMBER)
        scan = Scan((*self._scan.columns, *place), snapshot, physical)
        if isinstance(self._target, Project):
            return replace(self._target, input=scan, items=(*self._target.items, *passed(place)))
        return scan


def tally(changes: Snapshot) -> Relation:
    """For each shard and action: how many rows it changes, and how many changes name them."""
    scan = Scan.of(changes)
    shard, row, action = scan.columns[:3]
    key, first, count = fresh(shard), fresh(action), Column.new("changes", INT64)
    by_row = Aggregate(
        scan,
        ((key, shard), (fresh(row), row)),
        ((first, aggregate_call("MIN", action)), (count, aggregate_call("COUNT"))),
    )
    totals = (
        (Column.new("rows", INT64), aggregate_call("COUNT")),
        (fresh(count), aggregate_call("SUM", count)),
    )
    return Aggregate(by_row, ((fresh(key), key), (fresh(first), first)), totals)


def _text(action: Action) -> Literal:
    return Literal(STRING, action.value)
