"""INSERT, UPDATE, DELETE and MERGE."""

from sqlglot import exp

from keyaki.sql.statements import Match
from keyaki.sql.syntax import nodes
from keyaki.sql.syntax.nodes import Node
from keyaki.sql.syntax.pipes import PipeParser


class DmlParser(PipeParser):
    def _target(self) -> Node:
        target = self.table_name()
        target.set("alias", self.alias())
        return target

    def _value(self) -> Node:
        start = self.here
        return self.node(exp.Var, start, this="DEFAULT") if self.accept("DEFAULT") else self.expr()

    def _row(self) -> Node:
        return self.node(exp.Tuple, self.here, expressions=self.wrapped_list(self._value))

    def _inserted_columns(self) -> list[Node]:
        return self.wrapped_list(self.identifier) if self.at("(") and not self.at_subquery() else []

    def insert(self, start: int) -> Node:
        self.accept("INTO")
        target = self.table_name()
        insert = self.node(nodes.Insert, start, this=target, columns=self._inserted_columns())
        if self.accept("VALUES"):
            insert.set("rows", self.listed(self._row))
        else:
            insert.set("query", self.query())
        return insert

    def _assignments(self) -> list[Node]:
        self.expect("SET")
        return self.listed(self._update_item)

    def _update_item(self) -> Node:
        start, target = self.here, self.comparand()
        self.expect("=")
        return self.node(exp.EQ, start, this=target, expression=self._value())

    def _where(self) -> Node | None:
        return self.expr() if self.accept("WHERE") else None

    def update(self, start: int) -> Node:
        update = self.node(exp.Update, start, this=self._target(), expressions=self._assignments())
        update.set("from_", self.from_clause() if self.accept("FROM") else None)
        update.set("where", self._where())
        return update

    def delete(self, start: int) -> Node:
        self.accept("FROM")
        return self.node(exp.Delete, start, this=self._target(), where=self._where())

    def merge(self, start: int) -> Node:
        self.accept("INTO")
        merge = self.node(nodes.Merge, start, this=self._target())
        self.expect("USING")
        merge.set("using", self.from_item())
        self.expect("ON")
        merge.set("on", self.expr())
        while self.at("WHEN") or not merge.expressions:
            merge.append("expressions", self._when())
        return merge

    def _when(self) -> Node:
        start, when = self.here, Match.MATCHED
        self.expect("WHEN")
        if self.accept("NOT", "MATCHED"):
            side = self.expect_any("TARGET", "SOURCE") if self.accept("BY") else "TARGET"
            when = Match(f"NOT MATCHED BY {side}")
        else:
            self.expect("MATCHED")
        condition = self.expr() if self.accept("AND") else None
        self.expect("THEN")
        return self.node(nodes.When, start, this=when, condition=condition, then=self._action(when))

    def _action(self, when: Match) -> Node:
        start = self.here
        if when is Match.NOT_MATCHED_BY_TARGET:
            self.expect("INSERT")
            columns = self._inserted_columns()
            rows = [self._row()] if self.expect_any("VALUES", "ROW") == "VALUES" else []
            return self.node(nodes.Insert, start, columns=columns, rows=rows)
        if self.expect_any("UPDATE", "DELETE") == "DELETE":
            return self.node(exp.Delete, start)
        return self.node(exp.Update, start, expressions=self._assignments())
